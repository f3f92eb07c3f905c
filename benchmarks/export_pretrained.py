#!/usr/bin/env python3
"""Export pretrained models from Hugging Face as ONNX files: export_pretrained.py OUT_DIR [NAME...]

Needs torch, transformers, timm and onnxscript. The exports are spread over both of PyTorch's exporters, and over
static and dynamic shapes, because each writes the same network differently.
"""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

IMAGE = {"pixel_values": (1, 3, 224, 224)}
TEXT = {"input_ids": (1, 128), "attention_mask": (1, 128), "token_type_ids": (1, 128)}


@dataclass(frozen=True)
class Export:
    repository: str
    loader: str
    inputs: Mapping[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    dynamo: bool
    dynamic_axes: tuple[str, ...] = ()
    part: str = ""


EXPORTS = {
    "resnet50": Export("microsoft/resnet-50", "AutoModelForImageClassification", IMAGE, ("logits",), False, ("batch",)),
    "minilm": Export(
        "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", TEXT, ("last_hidden_state",), False, ("batch", "tokens")
    ),
    "bert": Export("google-bert/bert-base-uncased", "AutoModel", TEXT, ("last_hidden_state", "pooler_output"), True),
    "vit": Export("google/vit-base-patch16-224", "AutoModelForImageClassification", IMAGE, ("logits",), False),
    "detr": Export(
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        {"pixel_values": (1, 3, 480, 640)},
        ("logits", "pred_boxes"),
        False,
    ),
    "whisper_encoder": Export(
        "openai/whisper-tiny",
        "AutoModel",
        {"input_features": (1, 80, 3000)},
        ("last_hidden_state",),
        True,
        part="encoder",
    ),
}


class Positional(torch.nn.Module):
    """Takes and gives plain tensors, as the exporters expect."""

    def __init__(self, model: Any, export: Export) -> None:
        super().__init__()
        self.model = model
        self.export = export

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.export.inputs, inputs)))
        return tuple(result[name] for name in self.export.outputs)


def write(export: Export, path: Path) -> None:
    model = getattr(transformers, export.loader).from_pretrained(export.repository)
    examples = tuple(
        torch.ones(shape, dtype=torch.int64) if name in TEXT else torch.rand(shape)
        for name, shape in export.inputs.items()
    )
    axes = {name: dict(enumerate(export.dynamic_axes)) for name in export.inputs}
    torch.onnx.export(
        Positional(getattr(model, export.part) if export.part else model, export).eval(),
        examples,
        str(path),
        input_names=list(export.inputs),
        output_names=list(export.outputs),
        dynamic_axes=axes if export.dynamic_axes else None,
        dynamo=export.dynamo,
        opset_version=None if export.dynamo else 17,
        external_data=False,
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(EXPORTS)}; all by default")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or EXPORTS:
        path = arguments.folder / f"{name}.onnx"
        if not path.exists():
            write(EXPORTS[name], path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        print(path)


if __name__ == "__main__":
    main()
