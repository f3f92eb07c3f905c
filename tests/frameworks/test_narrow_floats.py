"""Outputs of BF16 and FP8 come back as the numbers that they stand for."""

import numpy as np
import onnx
import pytest

import pacenote

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("library", ["numpy", "torch", "torch on the GPU", "cupy"])
@pytest.mark.parametrize(
    "dtype, name, number",
    [("bfloat16", "bfloat16", 16), ("float8_e4m3fn", "float8e4m3fn", 17), ("float8_e5m2", "float8e5m2", 19)],
)
def test_every_value_comes_back(library, dtype, name, number):
    if library in ("torch on the GPU", "cupy") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    narrow = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype)).float()
    x = narrow[narrow.isfinite()]
    text = f'<ir_version: 9, opset_import: ["" : 19]> g (float[{len(x)}] x) => ({name}[{len(x)}] y)'
    onnx.save(onnx.parser.parse_model(f"{text} {{ y = Cast<to = {number}>(x) }}"), "m.onnx")
    engine = pacenote.build("m.onnx")
    assert engine.outputs[0].dtype == dtype
    if library.startswith("torch"):
        y = engine(x if library == "torch" else x.cuda())
        assert y.dtype == getattr(torch, dtype) and torch.equal(y.float().cpu(), x)
    else:
        y = engine(pytest.importorskip(library).asarray(x.numpy()))
        assert y.dtype == np.float32 and y.tolist() == x.tolist()
