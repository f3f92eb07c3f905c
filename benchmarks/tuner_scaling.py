"""Runs one sweep of scripted builds, which only sleep, on one Ray worker and on eight. Each is timed whole, with
Ray's start and the final confirmation.

    python benchmarks/tuner_scaling.py [--seconds=1] [--workers 1 8]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = os.path.abspath(os.environ.get("PACENOTE", ROOT / "build" / "pacenote"))


def timed_sweep(workers: int, options: argparse.Namespace) -> float:
    idle = "|".join(map(str, range(options.trials // 12)))
    with tempfile.TemporaryDirectory() as folder:
        builder = Path(folder, "builder")
        builder.write_text(f"#!{sys.executable} -S\n" + (ROOT / "tests/cli/scripted_builder.py").read_text())
        builder.chmod(0o755)
        command = [PROGRAM, "tune", f"--builder={builder}", "--saveEngine=best.plan", "--tuningSearch=full"]
        command += [f"--tuneBuildRoutes=-fuse=[off|on] -tile=[16|32|64] -layout=[nchw|nhwc] -idle=[{idle}]"]
        command += [f"--sleep={options.seconds}", f"--log={folder}/builds"]
        if options.devices:
            command += ["--devices=" + ",".join(map(str, range(workers)))]
        else:
            command += ["--ray=local", f"--rayWorkers={workers}"]
        start = time.monotonic()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        builds = len(Path(folder, "builds").read_text().splitlines())
        print(
            f"{workers} workers: {builds} builds in {seconds:.1f} s; {Path(folder, 'best.plan').read_text()}",
            flush=True,
        )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="of each build")
    parser.add_argument("--trials", type=int, default=768, help="a multiple of 12, up to 768")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--devices", action="store_true", help="use --devices in place of Ray")
    options = parser.parse_args()
    times = [timed_sweep(workers, options) for workers in options.workers]
    for workers, seconds in zip(options.workers[1:], times[1:]):
        print(f"{workers} workers finish {times[0] / seconds:.2f} times sooner than {options.workers[0]}.")


if __name__ == "__main__":
    main()
