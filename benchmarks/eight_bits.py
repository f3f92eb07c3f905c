#!/usr/bin/env python3
"""The default route in INT8 or FP8 beside that in FP16. Every engine passes its gate.

    eight_bits.py --work=build/eight [--type=int8|fp8] [--file=everywhere|products] [WORKLOAD...]

Rates count the multiply-adds that the engine reports, in which attention is counted whole whatever its mask.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_engines import (
    EIGHT_BIT_BUDGET,
    Engine,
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
    *("mobilenetv3_large_100_b1", "hgnetv2_b0_b1", "deeplabv3_resnet50_b1", "r2plus1d_18_b1", "latent_decoder_b1"),
    *("efficientnet_b0_b16", "repvit_m1_0_b16", "regnety_016_b16", "resnetv2_50d_gn_b16", "convnext_tiny_b16"),
    "resnet50_b32",
]
FLAGS = {"int8": ["--precision=int8"], "fp8": ["--precision=auto", "--setBuildRoute=-precision=fp8"]}


def quantized(model: Path, style: str, work: Path) -> Path:
    """After seeded_data()."""
    path = work / f"{model.stem}.{style}.onnx"
    if not path.exists():
        command = [sys.executable, Path(__file__).with_name("quantize.py"), style, model, work / f"{model.stem}.npy"]
        subprocess.run([*map(str, command), path], check=True, capture_output=True)
    return path


def main() -> None:
    parser = parser_for(__doc__, WORKLOADS)
    parser.add_argument("--type", choices=FLAGS, default="int8")
    parser.add_argument("--budget", default=EIGHT_BIT_BUDGET, help="the flag that the 8-bit engines are held to")
    parser.add_argument("--file", help="take INT8 from a Q/DQ file, in this style of quantize.py")
    options = parser.parse_args()
    work, low = options.work, options.type
    start_in(work)

    def both(workload: str) -> tuple[Engine | None, Engine | None]:
        model = model_of(workload, work)
        data = seeded_data(model, work)
        source = quantized(model, options.file, work) if options.file else model
        return (
            build(work / f"{model.stem}.fp16.plan", "build", model, data, "--fp16"),
            build(work / f"{source.stem}.{low}.plan", "build", source, data, *FLAGS[low], options.budget),
        )

    with ThreadPoolExecutor(4) as pool:
        engines = list(pool.map(both, options.workloads))
    print_header("Workload", "FP16", "TFLOP/s", low.upper(), f"In {low.upper()}", "Speed-up")
    for workload, (wide, narrow) in zip(options.workloads, engines, strict=True):
        if wide and narrow:
            gain = wide.measure().ms / narrow.measure().ms
            rate = 2 * wide.total("MultiplyAdds") / wide.ms / 1e9
            share = f"{narrow.share_in('fp8e4m3' if low == 'fp8' else low):.0%}"
            print_row(title_of(workload), f"{wide.ms:.3f}", f"{rate:.0f}", f"{narrow.ms:.3f}", share, f"{gain:.2f}x")


if __name__ == "__main__":
    main()
