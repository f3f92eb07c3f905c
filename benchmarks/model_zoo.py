#!/usr/bin/env python3
"""The architectures of the GPU benchmarks, with seeded weights. Needs timm and transformers.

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


class UNet(nn.Module):
    """One level, around the narrower ones."""

    def __init__(self, inputs: int, channels: int, levels: int) -> None:
        super().__init__()

        def pair(first: int) -> Any:
            convolutions = nn.Conv2d(first, channels, 3, padding=1), nn.Conv2d(channels, channels, 3, padding=1)
            return nn.Sequential(convolutions[0], nn.ReLU(), convolutions[1], nn.ReLU())

        self.down, self.up, self.inner = pair(inputs), None, None
        if levels > 1:
            wider = nn.ConvTranspose2d(2 * channels, channels, 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(channels, 2 * channels, levels - 1), wider)
            self.up = pair(2 * channels)

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1)) if self.up and self.inner else x


def edsr() -> Any:
    """Super-resolution by two: 16 residual blocks of 64 channels."""

    def layer(channels: int, outputs: int) -> Any:
        return nn.Conv2d(channels, outputs, 3, padding=1)

    body = Residual(*(Residual(layer(64, 64), nn.ReLU(), layer(64, 64)) for _ in range(16)), layer(64, 64))
    return nn.Sequential(layer(3, 64), body, layer(64, 256), nn.PixelShuffle(2), layer(64, 3))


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


def bert(width: int, layers: int, heads: int) -> Any:
    config = transformers.BertConfig(
        hidden_size=width, num_hidden_layers=layers, num_attention_heads=heads, intermediate_size=4 * width
    )
    return transformers.BertModel(config, add_pooling_layer=False)


# With the tokens of a sequence.
ENCODERS: dict[str, tuple[Callable[[], Any], int]] = {
    "modernbert": (lambda: transformers.ModernBertModel(transformers.ModernBertConfig()), 512),
    "qwen3_encoder": (qwen3_encoder, 512),
    "minilm": (lambda: bert(384, 6, 12), 128),
    "bert_base": (lambda: bert(768, 12, 12), 128),
    "bert_large": (lambda: bert(1024, 24, 16), 384),
    "distilbert": (lambda: transformers.DistilBertModel(transformers.DistilBertConfig()), 128),
}


def untrained(name: str, batch: int) -> tuple[Any, Any]:
    if name == "latent_decoder":
        return latent_decoder(), torch.rand(batch, 4, 64, 64)
    if name == "unet":
        return nn.Sequential(UNet(3, 32, 5), nn.Conv2d(32, 8, 1)), torch.rand(batch, 3, 256, 256)
    if name == "edsr":
        return edsr(), torch.rand(batch, 3, 180, 320)
    if name == "rt_detr":
        return First(transformers.RTDetrModel(transformers.RTDetrConfig())), torch.rand(batch, 3, 640, 640)
    if name == "wav2vec2":
        return First(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config())), torch.rand(batch, 80000)
    if name in ("r2plus1d_18", "r3d_18"):
        return getattr(torchvision.models.video, name)(), torch.rand(batch, 3, 16, 112, 112)
    if name in ("resnet18", "resnet50", "vit_b_16"):
        return getattr(torchvision.models, name)(), torch.rand(batch, 3, 224, 224)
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


if __name__ == "__main__":
    module, inputs = seeded(sys.argv[1], int(sys.argv[2]))
    torch.onnx.export(module, (inputs,), sys.argv[3], input_names=["x"], external_data=False, verbose=False)
