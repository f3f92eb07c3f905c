"""Files written by each release must keep working. Never write these fixtures again: add new ones beside them."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from program import BRIEFLY, assert_close, exported_output, pacenote, strict_json, write_sample

FIXTURES = Path(__file__).parent / "fixtures"


# The engine is for the portable CPU target. Its ranges are batches 1 to 20 at 8x8, and sizes 4x4 to 16x16.
@pytest.mark.parametrize(
    "shape",
    [(1, 4, 8, 8), (20, 4, 8, 8), (5, 4, 8, 8), (1, 4, 9, 11)],
    ids=["tuned", "prebuilt", "padded", "from the embedded model"],
)
def test_an_engine_of_format_1_runs(shape):
    expected = write_sample(FIXTURES / "convnet.onnx", "a", shape)
    shapes = "--shapes=x:0:" + "x".join(map(str, shape))
    pacenote("run", FIXTURES / "format1.plan", shapes, "--loadInputs=x:0:a.in", "--exportOutput=o.json", *BRIEFLY)
    assert_close(exported_output("o.json"), expected)


@pytest.mark.parametrize(("name", "shape"), [("format1_fixed", (1, 4, 8, 8)), ("format2", (3, 4, 9, 11))])
def test_an_engine_of_one_plan_runs(name, shape):
    expected = write_sample(FIXTURES / "convnet.onnx", "a", shape)
    shapes = "--shapes=x:0:" + "x".join(map(str, shape))
    pacenote("run", FIXTURES / f"{name}.plan", shapes, "--loadInputs=x:0:a.in", "--exportOutput=o.json", *BRIEFLY)
    assert_close(exported_output("o.json"), expected)


@pytest.mark.parametrize("length", [2, 20, 7], ids=["tuned", "prebuilt", "from the embedded model"])
def test_an_unrolled_layer_and_a_tail_of_format_1_run_at_any_length(length):
    x = np.random.default_rng(0).normal(size=(length, 1, 4)).astype("f")
    x.tofile("x.bin")
    flags = (f"--shapes=x:{length}x1x4", "--loadInputs=x:x.bin", "--exportOutput=o.json", *BRIEFLY)
    pacenote("run", FIXTURES / "format1_recurrent.plan", *flags)
    expected = onnxruntime.InferenceSession(FIXTURES / "recurrent.onnx").run(None, {"x": x})
    for output, wanted in zip(strict_json("o.json"), expected, strict=True):
        np.testing.assert_allclose(output["values"], wanted.ravel(), atol=1e-5)


def test_a_timing_cache_of_format_1_keeps_its_entries(model):
    shutil.copy(FIXTURES / "format1.timing", "timing")
    pacenote("tune", model, "--saveEngine=a.plan", "--tuningTrials=1", "--timingCacheFile=timing")
    assert set(Path("timing").read_text().splitlines()) > set((FIXTURES / "format1.timing").read_text().splitlines())


def test_a_host_tail_of_format_1_runs():
    np.array([1, -1, 0, 2], "f").tofile("x.bin")
    pacenote("run", FIXTURES / "format1_host_tail.plan", "--loadInputs=x:x.bin", "--exportOutput=o.json", *BRIEFLY)
    assert exported_output("o.json").tolist() == [[0, 3]]  # NonZero(Relu(x))


def test_a_branch_and_a_cache_of_format_2_run():
    np.array([1, -2], "f").tofile("x.bin")
    np.array([3, 4, 5, 6], "f").tofile("past.bin")
    np.array([True]).tofile("negate.bin")
    flags = ("--shapes=x:1x1x2,past_key:1x2x2", "--loadInputs=x:x.bin,past_key:past.bin,negate:negate.bin")
    pacenote("run", FIXTURES / "format2_branch.plan", *flags, "--exportOutput=o.json", *BRIEFLY)
    mean, present = (output["values"] for output in strict_json("o.json"))
    assert present == [3, 4, 5, 6, -1, 2]
    np.testing.assert_allclose(mean, [7 / 3, 4], rtol=1e-6)


def test_a_cuda_engine_of_format_2_opens():
    assert "sm_75" in pacenote("inspect", FIXTURES / "format2_cuda.plan").stdout
