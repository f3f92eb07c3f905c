"""Sweeps on a real Ray cluster of two nodes, on loopback."""

import contextlib
import importlib.util
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from program import BRIEFLY, assert_close, exported_output, pacenote, refusal, write_sample
from sweeping import BEST, ROUTES, built_routes, gate_flags, json_lines, rows, running, sweep_flags, wait_until

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")


@contextlib.contextmanager
def ray_node(joins, folder):
    command = [sys.executable, Path(__file__).with_name("ray_node.py"), joins, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield process, address


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACENOTE_PYTHON", sys.executable)
        patch.setenv("RES_OPTIONS", "attempts:0")  # Joining a cluster makes Ray ask DNS, which loopback does not need.
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        yield


@pytest.fixture(scope="module")
def cluster():
    # Ray's socket paths must be short, which pytest's folders are not.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        ray_node("head", folder) as (_, address),
        ray_node(address, folder) as (second, _),
    ):
        yield f"--ray={address}", second


def test_it_tunes_a_real_model(cluster, model):
    expected = write_sample(model, "s")
    flags = ["--backend=cpu", "--precision=fp32", "--loadInputs=x:0:s.in", "--saveEngine=best.plan", "--tuningTrials=6"]
    pacenote("tune", model, *flags, cluster[0])
    assert sum(not row["error_message"] for row in rows("best.plan.tuning.jsonl")) == 6
    pacenote("run", "best.plan", "--loadInputs=x:0:s.in", "--exportOutput=y.json", *BRIEFLY)
    assert_close(exported_output("y.json"), expected)
    assert "Continuing after 6 finished" in pacenote("tune", "--continue", "--saveEngine=best.plan").stdout


def test_samples_behind_links_are_shipped(cluster, model):
    for folder in ("data", "elsewhere"):
        Path(folder).mkdir()
    np.save("elsewhere/x.npy", np.random.default_rng(0).random((3, 4, 8, 8)))
    Path("data/linked").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../data")
    flags = ["--backend=cpu", "--precision=fp32", "--data=data", "--saveEngine=best.plan", "--tuningTrials=1"]
    assert "on 3 samples" in pacenote("tune", model, *flags, cluster[0], "--rayWorkers=1").stdout


def test_a_busy_cluster_ends_the_wait_and_a_wrong_token_is_named(cluster, monkeypatch):
    flags = sweep_flags(ROUTES, "--tuningSearch=full", cluster[0])
    with running(*flags, *gate_flags(2)):
        wait_until(lambda: len(built_routes()) >= 3)
        second = [flag for flag in flags if not flag.startswith("--saveEngine")]
        assert "--rayWait" in refusal(*second, "--rayWait=3", "--tuningCacheFile=second.json")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    assert "token" in refusal(*flags, "--tuningCacheFile=other.json")


def test_it_goes_on_after_the_driver_and_then_a_node_die(cluster):
    address, second_node = cluster
    Path("m.onnx").write_text("model")
    flags = sweep_flags(ROUTES, "--tuningSearch=full", "--onnx=m.onnx")
    pacenote(*flags, "--tuningCacheFile=local.json")
    assert Path("best.plan").read_text() == BEST
    os.remove("best.plan")
    os.remove("builds")

    def copies_in_use():
        return {build["flags"]["--onnx"] for build in json_lines("builds")[-2:]}

    with running(*flags, address, *gate_flags(6)):
        wait_until(lambda: len(built_routes()) == 7)
        assert len(copies_in_use()) == 2
        assert all("pacenote-node-" in copy and Path(copy).read_text() == "model" for copy in copies_in_use())
    finished = rows()
    assert finished

    with running("--continue", address) as sweep:
        wait_until(lambda: len(built_routes()) == 9)
        second_node.stdin.close()
        second_node.wait()
        wait_until(lambda: "A worker was lost" in Path("sweep.log").read_text())
        Path("open").touch()
        assert sweep.wait(90) == 0, Path("sweep.log").read_text()
    assert rows()[: len(finished)] == finished
    times = sorted((row["build_route"], round(row["gpu_time"], 9)) for row in rows())
    assert times == sorted((row["build_route"], round(row["gpu_time"], 9)) for row in rows("local.json"))
    assert Path("best.plan").read_text() == BEST


def test_local_starts_its_own_instance():
    pacenote(*sweep_flags(ROUTES, "--tuningSearch=mixed-fast", "--ray=local"))
    assert Path("best.plan").read_text() == BEST


def test_an_address_where_nothing_answers_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "No Ray cluster answers" in refusal(*sweep_flags(ROUTES, f"--ray=127.0.0.1:{unused.getsockname()[1]}"))
