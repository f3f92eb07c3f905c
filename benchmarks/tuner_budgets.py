"""Tunes one model under several budgets, and reports how much of the longest one's gain each of them reaches.

    python benchmarks/tuner_budgets.py yolo26n.onnx --data=images --budgets 60 600

Other flags go to `pacenote tune`. Each tune starts with empty caches.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from tuner_repeatability import PROGRAM, median_ms

ROUNDS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--budgets", type=int, nargs="+", default=[60, 600], help="in seconds")
    parser.add_argument("--keep", type=Path, help="a folder for the engines and their caches")
    options, flags = parser.parse_known_args()
    budgets = sorted(options.budgets)
    limits = ["--tuningTrials=1", *(f"--tuningTimeOut={seconds}" for seconds in budgets)]
    with tempfile.TemporaryDirectory() as scratch:
        engines = [(options.keep or Path(scratch)) / f"budget{number}.plan" for number in range(len(limits))]
        for seed, (limit, engine) in enumerate(zip(limits, engines)):
            command = [PROGRAM, "tune", *flags, limit, f"--saveEngine={engine}", f"--tuningSeed={seed}"]
            environment = os.environ | {"PACENOTE_CACHE": f"{scratch}/cache{seed}"}
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
        rounds = [[median_ms(engine) for engine in engines] for _ in range(ROUNDS)]
    default, *tuned = (statistics.median(column) for column in zip(*rounds))
    print(f"The default route: {default:.3f} ms")
    for seconds, ms in zip(budgets, tuned):
        print(
            f"{seconds} s: {ms:.3f} ms, {(default - ms) / (default - tuned[-1]):.0%} of the time that the longest saves"
        )


if __name__ == "__main__":
    main()
