"""Tunes one model several times over, and reports the rate of trials and how far the winners differ.

    python benchmarks/tuner_repeatability.py yolo26n.onnx --data=images --fp16 --tuningTimeOut=60

Other flags go to `pacenote tune`. The tunes share compiled kernels and nothing else, so only the first starts cold.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

PROGRAM = os.environ.get("PACENOTE", str(Path(__file__).parents[1] / "build" / "pacenote"))


def median_ms(engine: Path) -> float:
    log = subprocess.check_output([PROGRAM, "run", engine, "--warmUp=100", "--duration=0.25"], text=True)
    return float(re.findall(r"GPU Compute Time: .*median = ([\d.e-]+)", log)[0])


def describe(engine: Path) -> str:
    header, *rows = map(json.loads, Path(f"{engine}.tuning.jsonl").read_text().splitlines())
    outcome = header["pacenote"]["outcome"]
    moments = [row["pacenote"]["seconds"] for row in rows]
    gaps = [later - earlier for earlier, later in pairwise(moments)]
    return (
        f"{len(rows)} trials, the first after {moments[0]:.1f} s, then {len(gaps) / sum(gaps):.1f} a second "
        f"(median {1000 * statistics.median(gaps):.0f} ms each); "
        f"default {outcome['default_ms']:.4f} ms, winner {outcome['winner_ms']:.4f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tunes", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the engines and their caches")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        engines = [(options.keep or Path(scratch)) / f"tune{number}.plan" for number in range(options.tunes)]
        for seed, engine in enumerate(engines):
            command = [PROGRAM, "tune", *flags, f"--saveEngine={engine}", f"--tuningSeed={seed}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(f"Tune {seed}: {describe(engine)}", flush=True)
        rounds = [[median_ms(engine) for engine in engines] for _ in range(2)]
    times = [min(column) for column in zip(*rounds)]
    print("Each saved engine in a new process:", ", ".join(f"{ms:.4f} ms" for ms in times))
    print(f"The slowest takes {100 * (max(times) / min(times) - 1):.1f}% longer than the fastest.")


if __name__ == "__main__":
    main()
