#!/usr/bin/env python3
"""PyTorch, the default route and the tuned route in FP16, in one run on one GPU: the tables of docs/performance.md.

    gpu_table.py --work=build/table [--zoo] [--images=FOLDER] [WORKLOAD...]

Every engine passes its accuracy check against the FP32 model before it is timed.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_engines import Engine, build, model_of, parser_for, print_header, print_row, start_in, title_of

MAIN = ["resnet18_b1", "resnet50_b1", "resnet50_b32", "minilm_b1", "bert_base_b1", "vit_b_16_b1"]
ZOO = [
    *("mobilenetv3_large_100_b1", "hgnetv2_b0_b1", "efficientnet_b0_b16", "repvit_m1_0_b16", "regnety_016_b16"),
    *("resnetv2_50d_gn_b16", "convnext_tiny_b16", "swin_tiny_patch4_window7_224_b16", "vit_small_patch16_224_b32"),
    *("deeplabv3_resnet50_b1", "r2plus1d_18_b1", "latent_decoder_b1", "whisper_tiny_b4", "gpt2_b4"),
]

# NVIDIA's published figures for the H100 SXM: dense FP16 products, and memory bandwidth.
MULTIPLY_ADDS_PER_MS = 989e9 / 2
BYTES_PER_MS = 3.35e9


class Peer:
    """torch_peer.py in one mode. Any but the default mode is stopped once it has compiled for `seconds`."""

    def __init__(self, workload: str, mode: str, seconds: float) -> None:
        self.workload, self.mode = workload, mode
        limit = [] if mode == "default" else [f"--limit={seconds}"]
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("torch_peer.py"), workload, mode, "--pause", *limit],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.is_ready = "ready\n" in (self.process.stdout or ())

    def ms(self) -> float | None:
        words = self.process.communicate("\n" if self.is_ready else None)[0].split()
        return float(words[-1]) if self.process.returncode == 0 else None


def best_peers(workloads: list[str], modes: list[str], at_once: int, seconds: float) -> dict[str, tuple[float, str]]:
    """Each workload's time in its fastest mode, and that mode."""
    jobs = [(workload, mode) for mode in modes for workload in workloads]
    best: dict[str, tuple[float, str]] = {}
    for first in range(0, len(jobs), at_once):
        with ThreadPoolExecutor(at_once) as pool:
            peers = list(pool.map(lambda job: Peer(job[0], job[1], seconds), jobs[first : first + at_once]))
        for peer in peers:
            ms = peer.ms()
            print(f"{peer.workload}, torch.compile in {peer.mode} mode: {ms} ms", file=sys.stderr)
            if ms is not None:
                best[peer.workload] = min((ms, peer.mode), best.get(peer.workload, (ms, peer.mode)))
    return best


def print_workload(
    workload: str, peer: tuple[float, str] | None, earlier: Engine | None, default: Engine, tuned: Engine | None
) -> None:
    best = tuned or default
    floors = best.total("Bytes") / BYTES_PER_MS, best.total("MultiplyAdds") / MULTIPLY_ADDS_PER_MS
    print_row(
        title_of(workload) + (f" ({best.share_in('fp16'):.0%} in FP16)" if best.share_in("fp16") < 0.9 else ""),
        f"{peer[0]:.3f}, {peer[1]}" if peer else "not run",
        f"{earlier.ms:.3f}" if earlier else "not run",
        f"{default.ms:.3f}",
        f"{tuned.ms:.3f}" if tuned else "not run",
        f"{peer[0] / best.ms:.2f}x" if peer else "",
        f"{default.ms / tuned.ms:.2f}x" if tuned else "",
        f"{default.seconds:.1f}",
        len(best.steps),
        " / ".join(f"{floor:.3f}" for floor in floors),
    )


def main() -> None:
    parser = parser_for(__doc__, MAIN)
    parser.add_argument("--zoo", action="store_true", help="further architectures in place of the main ones")
    parser.add_argument("--images", type=Path, help="the samples for workloads that are files")
    parser.add_argument("--seconds", type=int, default=120, help="each tune's budget; 0 for no tuning")
    parser.add_argument("--peer-modes", default="default,max-autotune", help="none leaves the peer out")
    parser.add_argument("--peer-seconds", type=float, default=60, help="that max-autotune may compile for")
    parser.add_argument("--peers-at-once", type=int, default=1, help="that compile side by side")
    parser.add_argument("--earlier", help="an earlier release's program, whose default engine is timed too")
    options = parser.parse_args()
    workloads, work = ZOO if options.zoo else options.workloads, options.work
    start_in(work)
    with ThreadPoolExecutor() as pool:
        models = list(pool.map(lambda workload: model_of(workload, work), workloads))
    modes = [mode for mode in options.peer_modes.split(",") if mode != "none"]
    peers = best_peers(workloads, modes, options.peers_at_once, options.peer_seconds)

    print_header(
        *("Workload", "torch.compile, mode", "Earlier", "Default", "Tuned", "Against the peer", "Tuning's gain"),
        *("Build, s", "Kernels", "Floors: bytes / arithmetic"),
    )
    for workload, model in zip(workloads, models, strict=True):
        flags = [model, "--fp16", *([f"--data={options.images}"] if options.images and workload == str(model) else [])]
        if default := build(work / f"{model.stem}.default.plan", "build", *flags):
            limit = f"--tuningTimeOut={options.seconds}"
            tuned = build(work / f"{model.stem}.tuned.plan", "tune", *flags, limit) if options.seconds else None
            earlier = options.earlier and build(
                work / f"{model.stem}.earlier.plan", "build", *flags, program=options.earlier
            )
            print_workload(
                workload,
                peers.get(workload),
                earlier and earlier.measure(),
                default.measure(),
                tuned and tuned.measure(),
            )


if __name__ == "__main__":
    main()
