#!/usr/bin/env python3
"""Makes the tables of docs/performance.md on changing shapes, in one run on one GPU, in FP16.

    shapes.py --shared=../shared --work=build/shapes [bert] [ocr] [yolo] [lstm] [flow]

Every engine passes its accuracy check against the FP32 model before it is timed. Needs torch and transformers.
"""

import argparse
import ctypes
import math
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from gpu_engines import PROGRAM, call_ms, pacenote, timed

Shape = tuple[int, ...]


def export_bert(_shared: Path, path: Path) -> None:
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    names = ["input_ids", "attention_mask"]
    model = BertModel(BertConfig(), add_pooling_layer=False).eval()
    example = {"input_ids": torch.randint(1000, 20000, (2, 128)), "attention_mask": torch.ones(2, 128).long()}
    axes = {name: {0: "batch", 1: "length"} for name in names}
    torch.onnx.export(model, (), path, kwargs=example, dynamic_shapes=axes, external_data=False, verbose=False)


def copy_ocr(shared: Path, path: Path) -> None:
    shutil.copy(shared / "models/ppocrv3_det_en.onnx", path)


def make_yolo(shared: Path, path: Path) -> None:
    subprocess.run([sys.executable, shared / "tools/make_workloads.py", path.parent, "yolo26n_dynamic"], check=True)
    (path.parent / "yolo26n_dynamic.onnx").rename(path)


@dataclass(frozen=True)
class Range:
    title: str
    make: Callable[[Path, Path], None]
    least: Shape
    usual: Shape
    most: Shape
    step: Shape

    def draw(self, generator: random.Random) -> Shape:
        """Evenly on a logarithmic scale, so that small shapes count as much as large ones."""
        return tuple(
            round(math.exp(generator.uniform(math.log(low), math.log(high))) / step) * step
            for low, high, step in zip(self.least, self.most, self.step, strict=True)
        )


RANGES = {
    "bert": Range("BERT-base", export_bert, (1, 8), (1, 128), (32, 512), (1, 1)),
    "ocr": Range("PP-OCRv3 detection", copy_ocr, (1, 3, 64, 64), (1, 3, 640, 640), (1, 3, 1280, 1280), (1, 1, 32, 32)),
    "yolo": Range("YOLO26n", make_yolo, (1, 3, 320, 320), (1, 3, 640, 640), (16, 3, 1280, 1280), (1, 1, 32, 32)),
}


def text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def shape_times(engine: Path, shapes: Sequence[Shape], inputs: Sequence[Any]) -> Any:
    """Milliseconds for each shape: the first call, a repeated one, and one among changing shapes."""
    library = ctypes.CDLL(str(Path(PROGRAM).with_name("libcall_time.so")))
    library.shape_microseconds.restype = ctypes.c_bool
    outputs = [torch.empty(1 << 27, dtype=torch.uint8, device="cuda") for _ in range(3)]
    pointers = [(ctypes.c_void_p * len(group))(*(one.data_ptr() for one in group)) for group in (inputs, outputs)]
    extents, times = np.array(shapes, np.int64), np.zeros((len(shapes), 3))
    torch.cuda.synchronize()
    if not library.shape_microseconds(bytes(engine), extents.ctypes, *extents.shape, *pointers, times.ctypes):
        raise RuntimeError(f"{engine} did not run")
    return times / 1000


def cold_build(model: Path, engine: Path, *flags: str) -> float:
    """Its seconds, with an empty kernel cache."""
    usual = os.environ["PACENOTE_CACHE"]
    os.environ["PACENOTE_CACHE"] = f"{engine}.cache"
    seconds = timed("build", model, "--fp16", *flags, f"--saveEngine={engine}")
    os.environ["PACENOTE_CACHE"] = usual
    return seconds


def compare_range(case: Range, model: Path, count: int) -> str:
    generator = random.Random(0)
    shapes = [case.draw(generator) for _ in range(count)]
    ranged, usual = model.with_suffix(".range.plan"), model.with_suffix(".usual.plan")
    bounds = zip(("min", "opt", "max"), (case.least, case.usual, case.most), strict=True)
    seconds = cold_build(model, ranged, *(f"--{name}Shapes=*:{text(shape)}" for name, shape in bounds))
    usual_seconds = cold_build(model, usual, f"--shapes=*:{text(case.usual)}")
    exact = {shape: model.with_suffix(f".{text(shape)}.plan") for shape in shapes}

    def build_exact(shape: Shape) -> None:
        pacenote("build", model, "--fp16", f"--shapes=*:{text(shape)}", f"--saveEngine={exact[shape]}")

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(build_exact, exact))

    if len(case.most) == 2:
        inputs = [torch.randint(1000, 20000, case.most, device="cuda"), torch.ones(case.most, device="cuda").long()]
    else:
        inputs = [torch.rand(case.most, device="cuda")]
    first, repeated, changing = shape_times(ranged, shapes, inputs).T
    alone = np.array([shape_times(exact[shape], [shape], inputs)[0, 1] for shape in shapes])
    for row in sorted(zip(shapes, alone, repeated, changing, first, strict=True), key=lambda row: row[1]):
        line = "{:>16} exact {:.4f} repeated {:.4f} changing {:.4f} first {:.4f}".format(text(row[0]), *row[1:])
        print(line, f"{row[2] / row[1]:.2f}x", file=sys.stderr)
    cells = [
        f"{case.title}, {text(case.least)} to {text(case.most)}",
        *(f"{statistics.geometric_mean(ms / alone):.2f}x, {max(ms / alone):.2f}x" for ms in (repeated, changing)),
        f"{np.median(first - repeated):.3f}, {max(first - repeated):.3f}",
        f"{ranged.stat().st_size / 2**20:.1f} MiB, {ranged.stat().st_size / usual.stat().st_size:.2f}x",
        f"{seconds:.1f} s, {seconds / usual_seconds:.1f}x",
    ]
    return "| " + " | ".join(cells) + " |"


def replayed_ms(call: Callable[[], Any]) -> float:
    """Of a PyTorch call in a CUDA graph, plus synchronise."""
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        call()
        with torch.cuda.graph(graph):
            call()
    times = []
    for _ in range(100):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare_lstm(work: Path) -> None:
    """The two bidirectional layers of a CRNN text recogniser."""
    torch.manual_seed(0)
    layers = torch.nn.LSTM(512, 256, num_layers=2, bidirectional=True).eval()
    model, engine = work / "lstm.onnx", work / "lstm.plan"
    axes = {"x": {0: "length", 1: "batch"}}
    torch.onnx.export(layers, (torch.rand(32, 1, 512),), model, input_names=["x"], dynamic_axes=axes, dynamo=False)
    bounds = ("--minShapes=x:1x1x512", "--optShapes=x:80x1x512", "--maxShapes=x:512x32x512")
    log = pacenote("build", model, "--fp16", *bounds, f"--saveEngine={engine}")
    print("\nThe LSTM's engine has", re.findall(r"It has (\d+) steps", log)[0], "kernels.")
    layers = layers.half().cuda()
    print("\n| Steps x sequences | cuDNN | Pacenote | |\n|---|---|---|---|")
    for shape in (25, 1, 512), (80, 1, 512), (320, 1, 512), (80, 8, 512), (80, 32, 512), (320, 32, 512):
        x = torch.rand(shape, device="cuda").half()
        theirs = replayed_ms(lambda x=x: layers(x))  # type: ignore[misc]
        ours = call_ms("run", engine, f"--shapes=x:{text(shape)}")
        print(f"| {text(shape[:2])} | {theirs:.3f} | {ours:.3f} | {theirs / ours:.2f}x |")


def compare_flow(work: Path) -> None:
    """The same eight convolutions over 16 regions, reached in four ways."""

    def layers(source: str, result: str) -> str:
        names = [source, *(f"{result}{i}" for i in range(7)), result]
        steps = (
            f"{result}c{i} = Conv<pads=[1,1,1,1]>({names[i]}, w{i}) {names[i + 1]} = Relu({result}c{i})"
            for i in range(8)
        )
        return " ".join(steps)

    x, y = "float[16,128,28,28] x", "(float[N,128,H,W] y)"
    branches = (
        f"then_branch = a() => (float[] p) {{ {layers('x', 'p')} }}, else_branch = b() => (float[] q) {{ q = Neg(x) }}"
    )
    graphs: dict[str, tuple[str, dict[str, Any]]] = {
        "Alone": (f"({x}) => {y} {{ {layers('x', 'y')} }}", {}),
        "Inside an If": (f"({x}, bool taken) => {y} {{ y = If(taken) <{branches}> }}", {"taken": np.array(True)}),
        "After NonZero": (
            f"({x}, bool[16] kept) => {y} "
            f"{{ n = NonZero(kept) i = Squeeze(n, zero) k = Gather(x, i) {layers('k', 'y')} }}",
            {"kept": np.ones(16, bool)},
        ),
        "After a fed size": (
            f"({x}, int64[1] count) => {y} {{ k = Slice(x, zero, count, zero) {layers('k', 'y')} }}",
            {"count": np.array([16])},
        ),
    }
    generator = np.random.default_rng(0)
    constants = {f"w{i}": generator.normal(0, 0.04, (128, 128, 3, 3)).astype(np.float32) for i in range(8)}
    print("\n| The layers are | ms |\n|---|---|")
    for title, (graph, feeds) in graphs.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> flow {graph}')
        for name, values in (constants | {"zero": np.array([0])}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, work / "flow.onnx")
        arrays = {"x": generator.normal(size=(16, 128, 28, 28)).astype(np.float32), **feeds}
        np.savez(work / "flow.npz", **arrays)
        for name, values in arrays.items():
            values.tofile(work / f"{name}.bin")
        engine = work / "flow.plan"
        pacenote("build", work / "flow.onnx", "--fp16", f"--data={work / 'flow.npz'}", f"--saveEngine={engine}")
        files = ",".join(f"{name}:{work / name}.bin" for name in arrays)
        print(f"| {title} | {call_ms('run', engine, f'--loadInputs={files}'):.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[*RANGES, "lstm", "flow"])
    parser.add_argument("--shared", type=Path, required=True, help="the folder with models/ and tools/")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models, engines and kernels")
    parser.add_argument("--count", type=int, default=20, help="random shapes of each range")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["PACENOTE_CACHE"] = str(options.work / "cache")
    print("| Range | Over an exact engine: mean, worst | With a new shape each call ", end="")
    print("| First call's delay, ms: median, worst | File | Cold build |\n" + "|---" * 6 + "|")
    for name in filter(RANGES.__contains__, options.parts):
        model = options.work / f"{name}.onnx"
        if not model.exists():
            RANGES[name].make(options.shared, model)
        print(compare_range(RANGES[name], model, options.count), flush=True)
    if "lstm" in options.parts:
        compare_lstm(options.work)
    if "flow" in options.parts:
        compare_flow(options.work)


if __name__ == "__main__":
    main()
