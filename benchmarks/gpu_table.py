#!/usr/bin/env python3
"""Makes the table of docs/performance.md: PyTorch, the default route and the tuned route, in one run on one GPU.

    gpu_table.py --shared=../shared --models=/tmp/models [WORKLOAD...]

Every engine passes its accuracy check against the FP32 model before it is timed. The kernel cache starts empty.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto, helper

PROGRAM = os.environ.get("PACENOTE", str(Path(__file__).parents[1] / "build" / "pacenote"))

# NVIDIA's published figures for the H100 SXM: dense FP16 products, and memory bandwidth.
MULTIPLY_ADDS_PER_MS = 989e9 / 2
BYTES_PER_MS = 3.35e9


@dataclass(frozen=True)
class Workload:
    title: str
    file: str = ""  # In the shared models. Without one, make_workloads.py writes it.
    native: tuple[str, ...] = ()  # The peer's arguments, where it has its own module for the model.
    shapes: dict[str, list[int]] | None = None


WORKLOADS = {
    "yolo26n": Workload("YOLO26n, batch 1", file="yolo26n.onnx"),
    "yolo26s_b1": Workload("YOLO26s, batch 1"),
    "yolo26s_b8": Workload("YOLO26s, batch 8"),
    "resnet18_b1": Workload("ResNet-18, batch 1", native=("resnet18",)),
    "resnet50_b1": Workload("ResNet-50, batch 1", native=("resnet50",)),
    "resnet50_b32": Workload("ResNet-50, batch 32", native=("resnet50", "--batch=32")),
    "bert_base_b1": Workload("BERT-base, 128 tokens", native=("bert_base",)),
    "vit_b_16_b1": Workload("ViT-B/16, batch 1", native=("vit_b_16",)),
    "yolox_nano": Workload("YOLOX-nano", file="yolox_nano.onnx"),
    "ppocr": Workload("PP-OCRv3 detection, 640x640", file="ppocrv3_det_en.onnx", shapes={"x": [1, 3, 640, 640]}),
    "minilm_b1": Workload("MiniLM, 128 tokens", native=("minilm",)),
}


def pacenote(*arguments: object) -> str:
    result = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(result.stderr[-600:])
    return result.stdout


def timed(*arguments: object) -> float:
    """The seconds that a command takes."""
    start = time.perf_counter()
    pacenote(*arguments)
    return time.perf_counter() - start


def call_ms(*arguments: object) -> float:
    log = pacenote(*arguments, "--warmUp=100", "--duration=0.3")
    return float(re.findall(r"Call and Wait: .*median = ([\d.e-]+)", log)[0])


def launch_costs(scratch: Path) -> tuple[float, float]:
    """The milliseconds of a call that launches nothing, and of each further dependent kernel that does little."""
    times = []
    for count in (1, 101):
        nodes = [helper.make_node("Softmax", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
        first, last = (helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [1, 2]) for i in (0, count))
        onnx.save(helper.make_model(helper.make_graph(nodes, "launches", [first], [last])), scratch / "launches.onnx")
        times.append(call_ms(f"--onnx={scratch / 'launches.onnx'}"))
    each = (times[1] - times[0]) / 100
    return times[0] - each, each


def model_of(name: str, shared: Path, models: Path) -> Path:
    workload = WORKLOADS[name]
    path = models / f"{name}.onnx"
    if workload.file and not workload.shapes:
        return shared / "models" / workload.file
    if workload.shapes:  # The peer takes static shapes only.
        model = onnx.load(shared / "models" / workload.file)
        for port in model.graph.input:
            for dimension, extent in zip(port.type.tensor_type.shape.dim, workload.shapes[port.name], strict=True):
                dimension.dim_value = extent
        onnx.save(model, path)
    elif not path.exists():
        subprocess.run([sys.executable, shared / "tools" / "make_workloads.py", models, name], check=True)
    return path


def peer_ms(workload: Workload, model: Path, shared: Path) -> float | None:
    """torch.compile in a CUDA graph; None if it cannot run the model."""
    command = [sys.executable, str(shared / "tools" / "torch_peer.py"), *(workload.native or [str(model)])]
    result = subprocess.run([*command, "--modes=compile"], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"The peer does not run {workload.title}: {result.stderr.splitlines()[-1]}", file=sys.stderr)
        return None
    return float(json.loads(result.stdout.splitlines()[-1])["call_ms"])


def measure(name: str, options: argparse.Namespace, scratch: Path, launches: tuple[float, float]) -> list[str]:
    workload = WORKLOADS[name]
    model = model_of(name, options.shared, options.models)
    default, tuned, layers = (scratch / f"{name}.{suffix}" for suffix in ("default", "tuned", "json"))
    flags = ["--fp16"] + ([f"--data={options.shared / 'coco128' / 'images'}"] if name == "yolo26n" else [])
    peer = None if options.no_peer else peer_ms(workload, model, options.shared)
    build_seconds = timed("build", model, *flags, f"--saveEngine={default}")
    tune_seconds = timed("tune", model, *flags, f"--saveEngine={tuned}", f"--tuningTimeOut={options.seconds}")
    default_ms = call_ms("run", default)
    tuned_ms = call_ms("run", tuned, f"--exportLayerInfo={layers}", "--profilingVerbosity=detailed")
    steps = json.loads(layers.read_text())["Layers"]
    floors = (
        launches[0] + launches[1] * len(steps),
        sum(step["Bytes"] for step in steps) / BYTES_PER_MS,
        sum(step["MultiplyAdds"] for step in steps) / MULTIPLY_ADDS_PER_MS,
    )
    rows = [
        f"| {workload.title} | {f'{peer:.3f}' if peer else 'not run'} | {default_ms:.3f} | {tuned_ms:.3f} "
        f"| {f'{peer / tuned_ms:.2f}x' if peer else ''} | {default_ms / tuned_ms:.2f}x | {build_seconds:.0f} "
        f"| {tune_seconds:.0f} | {len(steps)} | {' / '.join(f'{floor:.3f}' for floor in floors)} |"
    ]
    if name == "yolo26n":
        plain = [call_ms("run", engine, "--noCudaGraph") for engine in (default, tuned)]
        rows.append(f"| The same, without graph replay | | {plain[0]:.3f} | {plain[1]:.3f} | | | | | | |")
    if options.keep:
        tuned.replace(options.keep / f"{name}.plan")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--shared", type=Path, required=True, help="the folder with models/, coco128/ and tools/")
    parser.add_argument("--models", type=Path, required=True, help="where to keep the models that are written")
    parser.add_argument("--seconds", type=int, default=15, help="each tune's budget")
    parser.add_argument("--keep", type=Path, help="a folder for the tuned engines")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    options.models.mkdir(parents=True, exist_ok=True)
    print(
        "| Workload | torch.compile | Default | Tuned | Against the peer | Tuning's gain | Build, s | Tune, s ", end=""
    )
    print("| Kernels | Floors: launches / bytes / arithmetic |\n" + "|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PACENOTE_CACHE"] = str(Path(folder) / "cache")
        launches = launch_costs(Path(folder))
        for name in options.workloads:
            try:
                print(*measure(name, options, Path(folder), launches), sep="\n", flush=True)
            except RuntimeError as error:
                print(f"| {WORKLOADS[name].title} | failed: {' '.join(str(error).split())} |", flush=True)
    print(f"\nA call takes {launches[0] * 1000:.1f} us, and each dependent launch {launches[1] * 1000:.2f} us more.")


if __name__ == "__main__":
    main()
