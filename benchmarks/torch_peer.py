#!/usr/bin/env python3
"""Times torch.compile in FP16 on the GPU: channels-last, with frozen weights, and replayed as a CUDA graph.

    torch_peer.py NAME_bBATCH|FILE.onnx MODE [--pause] [--limit=SECONDS]

NAME is from model_zoo.py. It prints the median milliseconds of a call plus synchronise. With --pause it first prints
"ready" and waits for a line, so that several can compile side by side and be timed one at a time.
"""

import argparse
import contextvars
import os
import signal
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

# The graph is captured here, around the whole call.
MODES = {"default": "default", "max-autotune": "max-autotune-no-cudagraphs"}


def module_and_input(workload: str) -> tuple[Any, Any]:
    if workload.endswith(".onnx"):
        from onnx_as_torch import Translation

        translation = Translation(Path(workload), torch.half)
        module, example = translation.module, torch.rand(translation.input_shape)
    else:
        from model_zoo import seeded

        name, batch = workload.rsplit("_b", 1)
        module, example = seeded(name, int(batch))
    module, example = module.half().cuda(), (example.half() if example.is_floating_point() else example).cuda()
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(example.dim())
    return (module.to(memory_format=layout), example.to(memory_format=layout)) if layout else (module, example)


def replay_ms(call: Callable[[], Any]) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    times: list[float] = []
    while sum(times) < 0.3:
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :]) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload")
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--pause", action="store_true")
    parser.add_argument("--limit", type=float, help="seconds of compiling, after which it kills its process group")
    options = parser.parse_args()
    torch._inductor.config.freezing = True
    torch.backends.cudnn.benchmark = True
    module, example = module_and_input(options.workload)
    compiled = torch.compile(module, mode=MODES[options.mode])
    call = torch.no_grad()(lambda: compiled(example))
    limit = threading.Timer(options.limit, os.killpg, (0, signal.SIGKILL))
    limit.daemon = True
    if options.limit:
        limit.start()
    # cuDNN remembers its choices for each thread, so it chooses again below, when it has the GPU to itself.
    with ThreadPoolExecutor() as pool:
        pool.submit(contextvars.copy_context().run, call).result()
    torch.cuda.synchronize()
    limit.cancel()
    if options.pause:
        print("ready", flush=True)
        input()
    print(replay_ms(call))


if __name__ == "__main__":
    main()
