#!/usr/bin/env python3
"""Architectures beyond the main table, with seeded weights, for `gpu_table.py --zoo`. Needs timm and transformers.

model_zoo.py NAME BATCH FILE
"""

import sys
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn


class First(nn.Module):
    """Of a model that returns several things."""

    def __init__(self, model: Any, key: int | str = 0) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: Any) -> Any:
        return self.model(x)[self.key]


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def latent_decoder() -> Any:
    """As in diffusion models: group norms, SiLU and wide convolutions, from 64x64 to 256x256."""

    def layer(channels: int, outputs: int) -> list[Any]:
        return [nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, outputs, 3, padding=1)]

    layers = [nn.Conv2d(4, 512, 3, padding=1)]
    for channels in (512, 256):
        layers += [Residual(*layer(channels, channels), *layer(channels, channels)), nn.Upsample(scale_factor=2)]
        layers += [nn.Conv2d(channels, channels // 2, 3, padding=1)]
    return nn.Sequential(*layers, Residual(*layer(128, 128), *layer(128, 128)), *layer(128, 3))


def qwen3_encoder() -> Any:
    """The shapes of Qwen3-Embedding-0.6B, with a smaller vocabulary."""
    config = transformers.Qwen3Config(
        vocab_size=32000,
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        use_cache=False,
    )
    return transformers.Qwen3Model(config)


def bert_large() -> Any:
    config = transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    return transformers.BertModel(config, add_pooling_layer=False)


# With the tokens of a sequence.
ENCODERS: dict[str, tuple[Callable[[], Any], int]] = {
    "modernbert": (lambda: transformers.ModernBertModel(transformers.ModernBertConfig()), 512),
    "qwen3_encoder": (qwen3_encoder, 512),
    "bert_large": (bert_large, 384),
}


def untrained(name: str, batch: int) -> tuple[Any, Any]:
    if name == "latent_decoder":
        return latent_decoder(), torch.rand(batch, 4, 64, 64)
    if name == "r2plus1d_18":
        return torchvision.models.video.r2plus1d_18(), torch.rand(batch, 3, 16, 112, 112)
    if name == "deeplabv3_resnet50":
        model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
        return First(model, "out"), torch.rand(batch, 3, 512, 512)
    if name == "whisper_tiny":
        return First(transformers.WhisperModel(transformers.WhisperConfig()).encoder), torch.rand(batch, 80, 3000)
    if name == "gpt2":
        config = transformers.GPT2Config(n_layer=6, use_cache=False)
        return First(transformers.GPT2Model(config)), torch.randint(1000, 20000, (batch, 512))
    if name in ENCODERS:
        make, tokens = ENCODERS[name]
        return First(make()), torch.randint(1000, 20000, (batch, tokens))
    return timm.create_model(name), torch.rand(batch, 3, 224, 224)


def seeded(name: str, batch: int) -> tuple[Any, Any]:
    torch.manual_seed(0)
    model, example = untrained(name, batch)
    for weights in model.parameters():
        if not weights.any():  # A compiler may drop a branch that is scaled by zero.
            nn.init.normal_(weights, std=0.05)
        elif weights.dim() == 1 and weights.eq(1).all():  # Or a norm's scale of one.
            nn.init.normal_(weights, mean=1, std=0.05)
    return model.eval(), example


def native(name: str, batch: int) -> tuple[Any, Any]:
    """For the peer: on the GPU in FP16, and channels-last."""
    model, example = seeded(name, batch)
    model, example = model.half().cuda(), (example.half() if example.is_floating_point() else example).cuda()
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(example.dim())
    return (model.to(memory_format=layout), example.to(memory_format=layout)) if layout else (model, example)


if __name__ == "__main__":
    module, inputs = seeded(sys.argv[1], int(sys.argv[2]))
    torch.onnx.export(module, (inputs,), sys.argv[3], input_names=["x"], external_data=False, verbose=False)
