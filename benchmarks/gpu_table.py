#!/usr/bin/env python3
"""Makes the table of docs/performance.md: PyTorch, the default route and the tuned route, in one run on one GPU.

    gpu_table.py --shared=../shared --work=build/table [--zoo] [WORKLOAD...]

Every engine passes its accuracy check against the FP32 model before it is timed. The kernel cache starts empty.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PROGRAM = os.environ.get("PACENOTE", str(Path(__file__).parents[1] / "build" / "pacenote"))

# NVIDIA's published figures for the H100 SXM: dense FP16 products, and memory bandwidth.
MULTIPLY_ADDS_PER_MS = 989e9 / 2
BYTES_PER_MS = 3.35e9

# Runs the peer as it is, but pauses it between compiling and timing. cuDNN remembers its choices for each thread, so
# compiling on another one lets it choose again when it has the GPU to itself.
PAUSING_PEER = """
import concurrent.futures, contextvars, sys, torch, torch_peer
captured = torch_peer.captured
def paused(call):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(contextvars.copy_context().run, torch.no_grad()(call)).result()
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    return captured(call)
torch_peer.captured = paused
if sys.argv[1] == "zoo":
    import model_zoo
    torch_peer.native = model_zoo.native
    del sys.argv[1]
torch_peer.main()
"""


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
ZOO = {
    f"{name}_b{batch}": Workload(f"{title}, batch {batch}", native=("zoo", name, f"--batch={batch}"))
    for name, batch, title in [
        ("mobilenetv3_large_100", 1, "MobileNetV3"),
        ("hgnetv2_b0", 1, "HGNetV2-B0"),
        ("efficientnet_b0", 16, "EfficientNet-B0"),
        ("repvit_m1_0", 16, "RepViT-M1"),
        ("regnety_016", 16, "RegNetY-1.6GF"),
        ("resnetv2_50d_gn", 16, "ResNetV2-50 with group norms"),
        ("convnext_tiny", 16, "ConvNeXt-T"),
        ("swin_tiny_patch4_window7_224", 16, "Swin-T"),
        ("vit_small_patch16_224", 32, "ViT-S/16"),
        ("deeplabv3_resnet50", 1, "DeepLabV3, 512x512"),
        ("r2plus1d_18", 1, "R(2+1)D-18, 16 frames"),
        ("latent_decoder", 1, "A latent decoder, 256x256"),
        ("whisper_tiny", 4, "Whisper-tiny's encoder"),
        ("gpt2", 4, "GPT-2, 6 layers, 512 tokens"),
    ]
}
ALL = WORKLOADS | ZOO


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
    log = pacenote(*arguments, "--warmUp=100", "--duration=0.2")
    return float(re.findall(r"Call and Wait: .*median = ([\d.e-]+)", log)[0])


def launch_costs(scratch: Path) -> tuple[float, float]:
    """The milliseconds of a call that launches nothing, and of each further dependent kernel that does little."""
    times = []
    for count in (1, 101):
        nodes = [helper.make_node("Softmax", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
        first, last = (helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [1, 2]) for i in (0, count))
        onnx.save(
            helper.make_model(
                helper.make_graph(nodes, "launches", [first], [last]), opset_imports=[helper.make_opsetid("", 17)]
            ),
            scratch / "launches.onnx",
        )
        times.append(call_ms(f"--onnx={scratch / 'launches.onnx'}"))
    each = (times[1] - times[0]) / 100
    return times[0] - each, each


def model_of(name: str, shared: Path, models: Path) -> Path:
    workload = ALL[name]
    path = models / f"{name}.onnx"
    if workload.file and not workload.shapes:
        return shared / "models" / workload.file
    if workload.shapes:  # The peer takes static shapes only.
        model = onnx.load(shared / "models" / workload.file)
        for port in model.graph.input:
            for dimension, extent in zip(port.type.tensor_type.shape.dim, workload.shapes[port.name], strict=True):
                dimension.dim_value = extent
        onnx.save(model, path)
    elif name in ZOO:
        exporter = Path(__file__).with_name("model_zoo.py")
        subprocess.run([sys.executable, exporter, *name.rsplit("_b", 1), path], check=True, capture_output=True)
    else:
        subprocess.run([sys.executable, shared / "tools" / "make_workloads.py", models, name], check=True)
    return path


def peer_times(models: dict[str, Path], shared: Path) -> dict[str, float]:
    """torch.compile in a CUDA graph, for the models that it runs. They compile side by side and are timed in turn."""
    peers = {
        name: subprocess.Popen(
            [sys.executable, "-c", PAUSING_PEER, *(ALL[name].native or [str(model)]), "--modes=compile"],
            env=os.environ | {"PYTHONPATH": f"{shared / 'tools'}:{Path(__file__).parent}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for name, model in models.items()
    }
    ready = [name for name, peer in peers.items() if peer.stdout and "ready\n" in peer.stdout]
    times = {}
    for name in ready:
        if found := re.search(r'"call_ms": ([\d.]+)', peers[name].communicate("\n")[0]):
            times[name] = float(found[1])
    return times


@dataclass
class Built:
    seconds: float
    ms: float
    steps: list[dict[str, Any]]
    without_replay_ms: float | None

    def fp16_share(self) -> float:
        """Of the multiply-adds. The gate raises layers that would miss the accuracy budget."""
        in_fp16: int = sum(step["MultiplyAdds"] for step in self.steps if step["Precision"] == "fp16")
        total: int = sum(step["MultiplyAdds"] for step in self.steps)
        return in_fp16 / total


def build(name: str, model: Path, options: argparse.Namespace, verb: str, *flags: str) -> Built | None:
    engine, layers = (options.work / f"{name}.{verb}.{suffix}" for suffix in ("plan", "json"))
    is_main = name == "yolo26n"
    data = [f"--data={options.shared / 'coco128' / 'images'}"] if is_main else []
    try:
        seconds = timed(verb, model, "--fp16", *data, *flags, f"--saveEngine={engine}")
        ms = call_ms("run", engine, f"--exportLayerInfo={layers}", "--profilingVerbosity=detailed")
        plain = call_ms("run", engine, "--noCudaGraph") if is_main else None
    except RuntimeError as error:
        print(f"{name}, {verb}: {error}", file=sys.stderr)
        return None
    print(f"{name}, {verb}: {ms:.4f} ms after {seconds:.1f} s", file=sys.stderr)
    return Built(seconds, ms, json.loads(layers.read_text())["Layers"], plain)


def deployment_figures(model: Path, options: argparse.Namespace) -> str:
    """For the main model, whose kernels are in the cache by now."""
    retrained = onnx.load(model)
    random = np.random.default_rng(0)
    for tensor in retrained.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 4:
            weights = numpy_helper.to_array(tensor) * random.normal(1, 0.01, tuple(tensor.dims))
            tensor.CopyFrom(numpy_helper.from_array(weights.astype(np.float32), tensor.name))
    path, engine = options.work / "retrained.onnx", options.work / "retrained.plan"
    onnx.save(retrained, path)
    seconds = timed("build", path, "--fp16", f"--data={options.shared / 'coco128/images'}", f"--saveEngine={engine}")
    loading = pacenote("run", engine, "--timeDeserialize")
    lines = [line.partition("[I] ")[2] for line in loading.splitlines() if "eserializ" in line and "[I]" in line]
    return "\n".join([f"A rebuild of YOLO26n with new weights takes {seconds:.1f} s.", *lines])


def print_row(
    name: str, peer: float | None, default: Built, tuned: Built | None, launches: tuple[float, float]
) -> None:
    best = tuned or default
    floors = (
        launches[0] + launches[1] * len(best.steps),
        sum(step["Bytes"] for step in best.steps) / BYTES_PER_MS,
        sum(step["MultiplyAdds"] for step in best.steps) / MULTIPLY_ADDS_PER_MS,
    )
    cells = [
        ALL[name].title + (f" ({best.fp16_share():.0%} in FP16)" if best.fp16_share() < 0.9 else ""),
        f"{peer:.3f}" if peer else "not run",
        f"{default.ms:.3f}",
        f"{tuned.ms:.3f}" if tuned else "not run",
        f"{peer / best.ms:.2f}x" if peer else "",
        f"{default.ms / tuned.ms:.2f}x" if tuned else "",
        f"{default.seconds:.1f}",
        f"{tuned.seconds:.0f}" if tuned else "",
        str(len(best.steps)),
        " / ".join(f"{floor:.3f}" for floor in floors),
    ]
    print("|", " | ".join(cells), "|")
    if default.without_replay_ms:
        plain = " | ".join(f"{built.without_replay_ms:.3f}" if built else "" for built in (default, tuned))
        print(f"| The same, without graph replay | | {plain} | | | | | | |")


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(ALL))
    parser.add_argument("--zoo", action="store_true", help="the models of model_zoo.py in place of the main ones")
    parser.add_argument("--shared", type=Path, required=True, help="the folder with models/, coco128/ and tools/")
    parser.add_argument("--work", type=Path, required=True, help="a new folder for the models, engines and kernels")
    parser.add_argument("--seconds", type=int, default=60, help="each tune's budget; 0 for no tuning")
    parser.add_argument("--main-seconds", type=int, help="YOLO26n's, if it is to differ")
    parser.add_argument("--deadline", type=int, default=3600, help="seconds after which no further tune starts")
    parser.add_argument("--peers-at-once", action="store_true", help="compile them side by side")
    options = parser.parse_args()
    names = options.workloads or list(ZOO if options.zoo else WORKLOADS)
    options.work.mkdir(parents=True)
    os.environ["PACENOTE_CACHE"] = str(options.work / "cache")

    with ThreadPoolExecutor() as pool:
        paths = {name: pool.submit(model_of, name, options.shared, options.work) for name in names}
        # The peer builds its native modules itself, so it waits only for the files that it reads.
        read = {name: Path() if ALL[name].native else path.result() for name, path in paths.items()}
        groups = [read] if options.peers_at_once else [{name: path} for name, path in read.items()]
        peers = {name: ms for group in groups for name, ms in peer_times(group, options.shared).items()}
    print(f"torch.compile: {peers}", file=sys.stderr)
    for name, path in paths.items():
        if path.exception():
            print(f"{name} is left out: {path.exception()}", file=sys.stderr)
    models = {name: path.result() for name, path in paths.items() if not path.exception()}
    launches = launch_costs(options.work)
    defaults = {name: built for name, model in models.items() if (built := build(name, model, options, "build"))}
    if "yolo26n" in defaults:
        print(deployment_figures(models["yolo26n"], options), end="\n\n")
    budgets = dict.fromkeys(defaults, options.seconds) | {"yolo26n": options.main_seconds or options.seconds}
    tuned = {
        name: build(name, models[name], options, "tune", f"--tuningTimeOut={budgets[name]}")
        for name in defaults
        if options.seconds > 0 and time.monotonic() - start < options.deadline
    }
    print(
        "| Workload | torch.compile | Default | Tuned | Against the peer | Tuning's gain | Build, s | Tune, s ", end=""
    )
    print("| Kernels | Floors: launches / bytes / arithmetic |\n" + "|---" * 10 + "|")
    for name, default in defaults.items():
        print_row(name, peers.get(name), default, tuned.get(name), launches)
    print(f"\nA call takes {launches[0] * 1000:.1f} us, and each dependent launch {launches[1] * 1000:.2f} us more.")


if __name__ == "__main__":
    main()
