"""Files written by the first release must keep working. Never write these fixtures again: add new ones beside them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from program import BRIEFLY, assert_close, exported_output, pacenote, write_sample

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


def test_a_timing_cache_of_format_1_keeps_its_entries(model):
    shutil.copy(FIXTURES / "format1.timing", "timing")
    pacenote("tune", model, "--saveEngine=a.plan", "--tuningTrials=1", "--timingCacheFile=timing")
    assert set(Path("timing").read_text().splitlines()) > set((FIXTURES / "format1.timing").read_text().splitlines())


def test_a_host_tail_of_format_1_runs():
    np.array([1, -1, 0, 2], "f").tofile("x.bin")
    pacenote("run", FIXTURES / "format1_host_tail.plan", "--loadInputs=x:x.bin", "--exportOutput=o.json", *BRIEFLY)
    assert exported_output("o.json").tolist() == [[0, 3]]  # NonZero(Relu(x))
