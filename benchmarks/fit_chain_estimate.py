#!/usr/bin/env python3
"""Fit kCycles in src/cuda/tactics/chain/estimate.cpp to times measured on a GPU.

pacenote build MODEL --fp16 --builderOptimizationLevel=5 --verbose --saveEngine=x.plan >> survey.log  # Several models.
fit_chain_estimate.py survey.log
"""

import argparse
import re
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

CYCLES_PER_MICROSECOND = 1750


def read_samples(logs: list[Path]) -> dict[tuple[float, ...], tuple[float, float]]:
    """The terms of each kernel that was timed, with its estimated and its measured microseconds."""
    terms: dict[str, tuple[float, ...]] = {}
    samples = {}
    for log in logs:
        for line in log.read_text().splitlines():
            if found := re.search(r"Terms: (\S+ \S+) (.*)", line):
                terms[found[1]] = tuple(map(float, found[2].split()))
            elif found := re.search(r"Survey: (\S+ chain\S+) estimated (\S+) us, measured (\S+) us", line):
                samples[terms[found[1]]] = (float(found[2]), float(found[3]))
    return {key: times for key, times in samples.items() if times[1] < 1e5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path)
    samples = read_samples(parser.parse_args().logs)
    estimated, measured = np.array(list(samples.values())).T
    relative = np.array(list(samples)) / (measured[:, None] * CYCLES_PER_MICROSECOND)
    cycles, _ = nnls(relative, np.ones(len(measured)))
    print(f"{len(measured)} kernels. Root mean square of the relative error:")
    print(f"  now {np.sqrt(np.mean((estimated / measured - 1) ** 2)):.1%}")
    print(f"  fitted {np.sqrt(np.mean((relative @ cycles - 1) ** 2)):.1%}")
    print("kCycles = {" + ", ".join(f"{value:.3g}" for value in cycles) + "}")


if __name__ == "__main__":
    main()
