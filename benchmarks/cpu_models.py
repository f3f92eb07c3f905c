#!/usr/bin/env python3
"""Gathers the trained models of cpu_table.py, each with the calls to time: NAME.onnx, NAME.0.npz, NAME.1.npz...

    benchmarks/cpu_models.py FOLDER --files DIR --images coco128/images [NAME...]

DIR holds the small published files that docs/performance-cpu.md lists. The others come from Hugging Face, and need
torch, transformers, timm, onnxscript and onnxruntime. A model that is already in FOLDER is kept.
"""

import argparse
import runpy
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Feeds = dict[str, Array]
Writer = Callable[[Path], object]

HERE = Path(__file__).parent
MINILM = "Xenova/all-MiniLM-L6-v2"


def downloaded(repository: str, file: str) -> Writer:
    def write(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return write


def exported(repository: str, loader: str, feeds: Feeds, output: str, part: str = "") -> Writer:
    def write(path: Path) -> None:
        script = runpy.run_path(str(HERE / "export_pretrained.py"))
        shapes = {name: array.shape for name, array in feeds.items()}
        script["write"](script["Export"](repository, loader, shapes, (output,), False, part=part), path)

    return write


def from_timm(name: str) -> Writer:
    def write(path: Path) -> None:
        import timm
        import torch

        model, example = timm.create_model(name, pretrained=True).eval(), (torch.rand(1, 3, 224, 224),)
        torch.onnx.export(model, example, str(path), input_names=["pixel_values"], opset_version=17, dynamo=False)

    return write


def quantised(name: str, form: str, samples: list[Feeds]) -> Writer:
    """By ONNX Runtime's own tool, from a model that is earlier in the list."""

    def write(path: Path) -> None:
        from onnxruntime import quantization

        remaining = iter(samples)
        reader = type("Reader", (), {"get_next": lambda _: next(remaining, None)})()
        quantization.quantize_static(
            path.with_name(f"{name}.onnx"),
            path,
            reader,
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Without it, ONNX Runtime's products saturate on AVX2.
        )

    return write


def tokens(*lengths: int, names: tuple[str, ...] = ("input_ids", "attention_mask", "token_type_ids")) -> list[Feeds]:
    rows = [np.random.default_rng(length).integers(2000, 8000, (1, length)) for length in lengths]
    return [{name: ids if name == "input_ids" else np.full_like(ids, "mask" in name) for name in names} for ids in rows]


def sound(samples: int) -> Array:
    time = np.arange(samples, dtype=np.float32)[None] / 16000
    return np.asarray(np.sin(900 * time + 40 * np.sin(9 * time)) * np.sin(7 * time) / 2, np.float32)


def catalogue(files: Path, photographs: list[Path]) -> dict[str, tuple[Writer, list[Feeds]]]:
    def picture(height: int, width: int, mean: Any = 0, deviation: Any = 255, number: int = 0) -> Array:
        from PIL import Image

        pixels = np.asarray(Image.open(photographs[number]).convert("RGB").resize((width, height)), np.float32)
        return np.ascontiguousarray(((pixels - mean) / deviation).transpose(2, 0, 1)[None], np.float32)

    def imagenet(height: int = 224, width: int = 224, number: int = 0) -> Array:
        return picture(height, width, np.array([124, 116, 104]), np.array([58, 57, 57]), number)

    def local(name: str) -> Writer:
        return lambda path: shutil.copyfile(files / f"{name}.onnx", path)

    def transformer(repository: str, loader: str, feeds: Feeds, output: str, part: str = "") -> Any:
        return exported(repository, f"AutoModel{loader}", feeds, output, part), [feeds]

    image = {"pixel_values": imagenet()}
    calibration = [{"pixel_values": imagenet(number=number)} for number in range(8)]
    (text,) = tokens(128, names=("input_ids", "attention_mask"))
    source = np.frombuffer(Path(argparse.__file__).read_bytes()[:2048], np.uint8)[None].astype(np.int32)
    voice = {"input": sound(576), "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    spectrogram = {"input_features": sound(80 * 3000).reshape(1, 80, 3000)}
    phonemes = [np.random.default_rng(0).integers(14, 60, (1, length)) for length in (20, 45)]
    quiet = np.array([0, 1, 0], np.float32)  # Without noise, so that outputs can be compared.
    hidden = "last_hidden_state"
    return {
        "yolo26n": (local("yolo26n"), [{"images": picture(640, 640)}]),
        "yolox_nano": (local("yolox_nano"), [{"images": picture(416, 416, 0, 1)}]),
        "ultraface": (local("ultraface_rfb_320"), [{"input": picture(240, 320, 127, 128)}]),
        "yunet": (local("yunet_n_dynamic"), [{"input": picture(*size, 0, 1)} for size in ((320, 320), (480, 640))]),
        "ppocr_det": (local("ppocrv3_det_en"), [{"x": imagenet(*size)} for size in ((320, 480), (640, 640))]),
        "espcn": (local("super_resolution_espcn"), [{"input": picture(224, 224)[:, :1]}]),
        "mnist": (local("mnist"), [{"Input3": picture(28, 28)[:, :1]}]),
        "magika": (local("magika_standard_v3_3"), [{"bytes": source}]),
        "silero_vad": (local("silero_vad"), [voice]),
        "resnet18": (from_timm("resnet18.a1_in1k"), [image]),
        "resnet50": transformer("microsoft/resnet-50", "ForImageClassification", image, "logits"),
        "mobilenet_v3": (from_timm("mobilenetv3_large_100.ra_in1k"), [image]),
        "efficientnet_b0": (from_timm("efficientnet_b0.ra_in1k"), [image]),
        "dinov2_small": transformer("facebook/dinov2-small", "", image, hidden),
        "minilm": (downloaded(MINILM, "onnx/model.onnx"), tokens(12, 40, 128)),
        "distilbert": transformer("distilbert/distilbert-base-uncased", "", text, hidden),
        "t5_encoder": transformer("google-t5/t5-small", "", text, hidden, "encoder"),
        "whisper_encoder": transformer("openai/whisper-tiny", "", spectrogram, hidden, "encoder"),
        "wav2vec2": transformer("facebook/wav2vec2-base-960h", "ForCTC", {"input_values": sound(16000)}, "logits"),
        "piper": (
            downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
            [{"input": ids, "input_lengths": np.array([ids.size]), "scales": quiet} for ids in phonemes],
        ),
        "yolov8n_int8_qdq": (local("yolov8n_320_int8_qdq"), [{"images": picture(320, 320)}]),
        "yolo11n_int8_dynamic": (local("yolo11n_320_int8_dynamic"), [{"images": picture(320, 320)}]),
        "minilm_int8_dynamic": (downloaded(MINILM, "onnx/model_quantized.onnx"), tokens(12, 40, 128)),
        "resnet18_int8_qoperator": (quantised("resnet18", "QOperator", calibration), [image]),
        "resnet50_int8_qdq": (quantised("resnet50", "QDQ", calibration), [image]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True, help="a folder of photographs")
    options = parser.parse_intermixed_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    models = catalogue(options.files, sorted(options.images.rglob("*.jpg")))
    for name in options.names or models:
        write, calls = models[name]
        path = options.folder / f"{name}.onnx"
        if not path.exists():
            write(path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        for number, feeds in enumerate(calls):
            np.savez(path.with_suffix(f".{number}.npz"), allow_pickle=False, **feeds)
        print(path, flush=True)


if __name__ == "__main__":
    main()
