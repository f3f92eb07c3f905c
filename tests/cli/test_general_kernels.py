"""A dynamic CUDA engine runs shapes that it holds no plan for, with no compiler. Without a GPU, on the emulator."""

from pathlib import Path

import numpy as np
import pytest
from program import BRIEFLY, exported_output, needs_cuda, on_cuda, write_convnet, write_sample

RANGE = ("--minShapes=x:0:1x4x4x4", "--optShapes=x:0:1x4x8x8", "--maxShapes=x:0:2x4x32x32")

pytestmark = needs_cuda


@pytest.mark.parametrize("flags", [(), ("--compileNewShapes",)])
def test_only_an_engine_that_asked_for_it_needs_a_compiler(flags):
    model = write_convnet(Path("net.onnx"), ("batch", 4, "height", "width"))
    built = on_cuda("build", model, "--backend=cuda", "--fp16", "--saveEngine=a.plan", *RANGE, *flags)
    assert built.returncode == 0, built.stderr
    expected = write_sample(model, "a", (2, 4, 17, 5))
    run = ("run", "a.plan", "--shapes=x:0:2x4x17x5", "--loadInputs=x:0:a.in", "--exportOutput=o.json", *BRIEFLY)
    result = on_cuda(*run, environment=["PACENOTE_NVRTC=/absent.so", "PACENOTE_CACHE=empty"])
    if flags:
        assert result.returncode == 1 and "NVRTC" in result.stderr
        result = on_cuda(*run)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(exported_output("o.json"), expected, atol=0.005 * np.abs(expected).max())
