"""Runs one node of a Ray cluster on loopback until its standard input closes: ray_node.py head|ADDRESS FOLDER."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    relay = runpy.run_path(str(Path(__file__).parents[2] / "python" / "pacenote" / "_ray_relay.py"))
    relay["stay_on_loopback"]()
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    head = sys.argv[1] == "head"
    quick_to_notice_a_loss = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_failure_threshold": 3,
    }
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=None if head else sys.argv[1],
        num_cpus=1,
        num_gpus=0,
        object_store_memory=100 << 20,
        temp_dir=sys.argv[2],
        include_dashboard=False,
        no_monitor=True,
        dashboard_agent_listen_port=0,
        _system_config=quick_to_notice_a_loss if head else None,
    )
    node = Node(parameters, head=head)
    print(node.gcs_address, flush=True)
    sys.stdin.read()
    node.kill_all_processes(check_alive=False)
