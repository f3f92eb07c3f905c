"""What the GPU's tables share: their workloads, and building and timing an engine through the program."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

PROGRAM = os.environ.get("PACENOTE", str(Path(__file__).parents[1] / "build" / "pacenote"))

# Seeded weights have no task to keep, so their 8-bit engines are held to the FP32 model's outputs.
EIGHT_BIT_BUDGET = "--minCosine=0.99"

# Of the architectures in model_zoo.py.
TITLES = {
    "bert_base": "BERT-base, 128 tokens",
    "bert_large": "BERT-large, 384 tokens",
    "convnext_tiny": "ConvNeXt-T",
    "deeplabv3_resnet50": "DeepLabV3, 512x512",
    "densenet121": "DenseNet-121",
    "distilbert": "DistilBERT, 128 tokens",
    "edsr": "EDSR, 180x320",
    "efficientnet_b0": "EfficientNet-B0",
    "gpt2": "GPT-2, 6 layers, 512 tokens",
    "hgnetv2_b0": "HGNetV2-B0",
    "inception_v3": "Inception-v3",
    "latent_decoder": "A latent decoder, 256x256",
    "minilm": "MiniLM, 128 tokens",
    "mixer_b16_224": "MLP-Mixer-B/16",
    "mobilenetv2_100": "MobileNetV2",
    "mobilenetv3_large_100": "MobileNetV3",
    "modernbert": "ModernBERT-base, 512 tokens",
    "qwen3_encoder": "Qwen3-0.6B's shapes, 512 tokens",
    "r2plus1d_18": "R(2+1)D-18, 16 frames",
    "r3d_18": "R3D-18, 16 frames",
    "regnety_016": "RegNetY-1.6GF",
    "repvit_m1_0": "RepViT-M1",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "resnetv2_50d_gn": "ResNetV2-50 with group norms",
    "rt_detr": "RT-DETR-R50, 640x640",
    "swin_tiny_patch4_window7_224": "Swin-T",
    "unet": "U-Net, 256x256",
    "vit_b_16": "ViT-B/16",
    "vit_small_patch16_224": "ViT-S/16",
    "wav2vec2": "wav2vec 2.0, 5 s of sound",
    "whisper_tiny": "Whisper-tiny's encoder",
}


def title_of(workload: str) -> str:
    """A workload is an ONNX file, or NAME_bBATCH."""
    if workload.endswith(".onnx"):
        return Path(workload).stem
    name, batch = workload.rsplit("_b", 1)
    return f"{TITLES[name]}, batch {batch}"


def parser_for(description: str | None, workloads: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=workloads, help="ONNX files, or NAME_bBATCH for model_zoo.py")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models, engines and kernels")
    return parser


def start_in(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    os.environ["PACENOTE_CACHE"] = str(work / "cache")


def model_of(workload: str, work: Path) -> Path:
    if workload.endswith(".onnx"):
        return Path(workload)
    path = work / f"{workload}.onnx"
    if not path.exists():
        exporter = Path(__file__).with_name("model_zoo.py")
        subprocess.run([sys.executable, exporter, *workload.rsplit("_b", 1), path], check=True, capture_output=True)
    return path


def seeded_data(model: Path, work: Path) -> str:
    """The flag for four samples, since only samples that are given calibrate."""
    kind = onnx.load(model, load_external_data=False).graph.input[0].type.tensor_type
    shape, random = [4, *(axis.dim_value for axis in kind.shape.dim)], np.random.default_rng(0)
    is_text = kind.elem_type == TensorProto.INT64
    path = work / f"{model.stem}.npy"
    np.save(path, random.integers(1000, 20000, shape) if is_text else random.random(shape, np.float32))
    return f"--data={path}"


def pacenote(*arguments: object, program: str = PROGRAM) -> str:
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=False)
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


@dataclass
class Engine:
    path: Path
    seconds: float
    ms: float = 0
    steps: tuple[dict[str, Any], ...] = ()

    def measure(self) -> "Engine":
        layers = self.path.with_suffix(".json")
        self.ms = call_ms("run", self.path, f"--exportLayerInfo={layers}", "--profilingVerbosity=detailed")
        self.steps = tuple(json.loads(layers.read_text())["Layers"])
        print(f"{self.path.stem}: {self.ms:.4f} ms after {self.seconds:.1f} s", file=sys.stderr)
        return self

    def total(self, key: str) -> int:
        return sum(int(step[key]) for step in self.steps)

    def share_in(self, precision: str) -> float:
        """Of the multiply-adds. The gate raises layers that would miss the accuracy budget."""
        low: int = sum(step["MultiplyAdds"] for step in self.steps if step["Precision"] == precision)
        return low / self.total("MultiplyAdds")


def build(path: Path, *arguments: object, program: str = PROGRAM) -> Engine | None:
    """Nothing, and a message, if no engine passed its gate."""
    start = time.perf_counter()
    try:
        path.with_suffix(".log").write_text(pacenote(*arguments, f"--saveEngine={path}", program=program))
    except RuntimeError as error:
        print(f"{path.stem}: {error}", file=sys.stderr)
        return None
    return Engine(path, time.perf_counter() - start)


def print_header(*titles: str) -> None:
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
