#!/usr/bin/env python3
"""What tuning gains in INT8, and by which moves, on ten workloads that no cost model was fitted to.

tuning_table.py --work=build/int8 [--seconds=120] [WORKLOAD...]
"""

import json
import re
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_engines import (
    EIGHT_BIT_BUDGET,
    build,
    model_of,
    parser_for,
    print_header,
    print_row,
    seeded_data,
    start_in,
    title_of,
)

WORKLOADS = [
    *("mobilenetv2_100_b32", "inception_v3_b16", "densenet121_b8", "unet_b4", "edsr_b1", "r3d_18_b2", "rt_detr_b1"),
    *("mixer_b16_224_b8", "distilbert_b16", "wav2vec2_b4"),
]


def winning_moves(journal: Path) -> tuple[int, str]:
    """The number of trials, and how the winner's route differs from the default."""
    header, *trials = (json.loads(line) for line in journal.read_text().splitlines())
    routes = {trial["iter"]: trial["build_route"].split() for trial in trials}
    outcome = header["pacenote"]["outcome"]
    changes = [setting for setting in routes[outcome["winner"]] if setting not in routes[0] and "pace@" not in setting]
    knobs = [f"`{setting}`" for setting in changes if "@" not in setting]
    sites = Counter(setting.partition("@")[0] for setting in changes if "@" in setting)
    return outcome["trials"], ", ".join([*knobs, *(f"{count} x `{knob}`" for knob, count in sites.most_common())])


def main() -> None:
    parser = parser_for(__doc__, WORKLOADS)
    parser.add_argument("--seconds", type=int, default=120, help="each tune's budget")
    options = parser.parse_args()
    work = options.work
    start_in(work)

    def flags_for(workload: str) -> list[object]:
        model = model_of(workload, work)
        return [model, "--precision=int8", EIGHT_BIT_BUDGET, seeded_data(model, work)]

    with ThreadPoolExecutor(4) as pool:
        flags = dict(zip(options.workloads, pool.map(flags_for, options.workloads), strict=True))
        defaults = list(pool.map(lambda name: build(work / f"{name}.default.plan", "build", *flags[name]), flags))
    print_header("Workload", "In INT8", "Default", "Tuned", "Gain", "Kernels", "Trials", "Moves that won")
    gains = []
    for name, default in zip(flags, defaults, strict=True):
        limit = f"--tuningTimeOut={options.seconds}"
        if not default or not (tuned := build(work / f"{name}.tuned.plan", "tune", *flags[name], limit)):
            continue
        gains.append(default.measure().ms / tuned.measure().ms)
        trials, moves = winning_moves(Path(f"{tuned.path}.tuning.jsonl"))
        print_row(
            title_of(name),
            f"{tuned.share_in('int8'):.0%}",
            f"{default.ms:.3f}",
            f"{tuned.ms:.3f}",
            f"{gains[-1]:.2f}x",
            f"{len(default.steps)} to {len(tuned.steps)}",
            trials,
            re.sub("-(cuda:)?", "", moves) or "None",
        )
    print(f"\nThe geometric mean of {len(gains)} gains is {statistics.geometric_mean(gains):.3f}x.")


if __name__ == "__main__":
    main()
