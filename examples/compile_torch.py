"""Runs a PyTorch module on Pacenote, both ways. Needs `pip install 'pacenote[torch]'`."""

import torch
from torch import nn

import pacenote

device = "cuda" if torch.cuda.is_available() else "cpu"
module = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
module = module.to(device).eval()
pictures = torch.rand(4, 3, 32, 32, device=device)

at_once = pacenote.compile(module, pictures)
on_first_call = torch.compile(module, backend="pacenote")

with torch.no_grad():
    for compiled in at_once, on_first_call:
        torch.testing.assert_close(compiled(pictures), module(pictures), atol=1e-3, rtol=1e-3)
print(at_once.engines)
