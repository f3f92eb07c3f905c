#!/usr/bin/env python3
"""Attention alone in FP16, beside each fused back end of PyTorch's scaled_dot_product_attention, on one GPU.

    attention.py --work=build/attention

Both sides are timed by the device's clock, in a CUDA graph. Each engine passes its gate.
"""

import argparse
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from gpu_engines import pacenote, print_header, print_row
from onnx import TensorProto, helper
from torch.nn.attention import SDPBackend, sdpa_kernel

TOKENS, WIDTH = 8192, 2048  # Of the whole batch, and of all heads together.
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


@dataclass(frozen=True)
class Case:
    head: int
    keys: int
    causal: bool

    @property
    def shape(self) -> list[int]:
        return [TOKENS // self.keys, WIDTH // self.head, self.keys, self.head]

    def teraflops(self, ms: float) -> float:
        return 4 * TOKENS * WIDTH * self.keys / (2 if self.causal else 1) / ms / 1e9


def build(case: Case, work: Path) -> Path:
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT16, case.shape) for name in "qkvy")
    node = helper.make_node("Attention", ["q", "k", "v"], ["y"], is_causal=int(case.causal))
    graph = helper.make_graph([node], "attention", inputs, [output])
    model = work / f"attention_{case.head}_{case.keys}_{int(case.causal)}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]), model)
    engine = model.with_suffix(".plan")
    pacenote("build", model, "--fp16", f"--saveEngine={engine}")
    return engine


def own_ms(engine: Path) -> float:
    log = pacenote("run", engine, "--warmUp=20", "--duration=0.05")
    return float(re.findall(r"GPU Compute Time: .*median = ([\d.e-]+)", log)[0])


def peer_ms(case: Case, backend: SDPBackend) -> float:
    q, k, v = (torch.rand(case.shape, device="cuda", dtype=torch.half) for _ in range(3))
    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(backend):
        torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=case.causal)
        with torch.cuda.graph(graph):
            torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=case.causal)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times: list[float] = []
    while sum(times) < 70:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return sorted(times)[len(times) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models and engines")
    work = parser.parse_args().work
    work.mkdir(parents=True, exist_ok=True)
    cases = [Case(*values) for values in itertools.product((64, 128), (512, 2048, 8192), (False, True))]
    with ThreadPoolExecutor(6) as pool:
        engines = list(pool.map(lambda case: build(case, work), cases))
    print_header("Head", "Keys", "Causal", *PEERS, "Pacenote", "Against the faster")
    for case, engine in zip(cases, engines, strict=True):
        rates = [case.teraflops(peer_ms(case, backend)) for backend in PEERS.values()]
        own = case.teraflops(own_ms(engine))
        cells = [case.head, case.keys, "yes" if case.causal else "no", *map(round, [*rates, own])]
        print_row(*cells, f"{own / max(rates):.2f}x")


if __name__ == "__main__":
    main()
