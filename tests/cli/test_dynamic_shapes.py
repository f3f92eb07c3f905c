"""One engine over ranges of shapes, and outputs whose shapes depend on data."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from program import BRIEFLY, assert_close, exported_output, pacenote, refusal, write_convnet, write_model, write_sample

WIDE = ("--minShapes=x:0:1x4x4x4", "--optShapes=x:0:2x4x8x8", "--maxShapes=x:0:4x4x32x32")


@pytest.fixture
def model(tmp_path):
    return write_convnet(tmp_path / "net.onnx", ("batch", 4, "height", "width"))


def compiles_to_run(model, shape, *source):
    """Checks the output at `shape` against ONNX Runtime, and tells whether that took a compile."""
    expected = write_sample(model, "a", shape)
    text = "x".join(map(str, shape))
    result = pacenote(*source, f"--shapes=x:0:{text}", "--loadInputs=x:0:a.in", "--exportOutput=o.json", *BRIEFLY)
    assert_close(exported_output("o.json"), expected)
    return "made now" in result.stdout


def test_a_wide_range_needs_no_model_file(model):
    Path("copy.onnx").write_bytes(model.read_bytes())
    pacenote("build", "copy.onnx", "--saveEngine=a.plan", *WIDE, "--prebuildShapes=x:0:3x4x9x9")
    Path("copy.onnx").unlink()
    for shape in [(1, 4, 4, 4), (2, 4, 8, 8), (4, 4, 32, 32), (3, 4, 9, 9)]:
        assert not compiles_to_run(model, shape, "run", "a.plan")
    assert compiles_to_run(model, (3, 4, 17, 5), "run", "a.plan")
    assert "x:0: 1x4x4x4 to 4x4x32x32" in refusal("run", "a.plan", "--shapes=x:0:5x4x8x8")
    assert "planned on first use" in pacenote("inspect", "a.plan").stdout


def test_building_and_running_at_another_shape_in_one_command(model):
    assert compiles_to_run(model, (3, 4, 6, 7), f"--onnx={model}", *WIDE)


def test_narrow_profiles_are_compiled_whole(model):
    first = ("--profile=0", "--minShapes=x:0:1x4x8x8", "--maxShapes=x:0:4x4x8x8")
    pacenote("build", model, "--saveEngine=a.plan", *first, "--profile=1", "--optShapes=x:0:1x4x16x16")
    for shape in [(2, 4, 8, 8), (3, 4, 8, 8), (1, 4, 16, 16)]:
        assert not compiles_to_run(model, shape, "run", "a.plan")
    assert "1x4x16x16" in pacenote("run", "a.plan", "--useProfile=1", *BRIEFLY).stdout
    assert "1x4x8x8 to 4x4x8x8; or x:0: 1x4x16x16" in refusal("run", "a.plan", "--shapes=x:0:2x4x16x16")
    assert "at most 1" in refusal("run", "a.plan", "--useProfile=2")


def test_an_unset_dimension_becomes_one_with_a_warning(model):
    assert "built as 1x4x1x1" in pacenote(f"--onnx={model}", *BRIEFLY).stderr


def test_steps_on_the_host_are_named_and_survive_saving():
    write_model(
        "find.onnx",
        [helper.make_node("Relu", ["x"], ["r"]), helper.make_node("NonZero", ["r"], ["y"], name="find")],
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [4])],
        [helper.make_tensor_value_info("y", TensorProto.INT64, [1, None])],
    )
    assert "find (NonZero)" in pacenote("build", "find.onnx", "--saveEngine=a.plan").stdout
    assert "find (NonZero)" in pacenote("inspect", "a.plan").stdout
    np.array([1, -1, 0, 2], "f").tofile("x.bin")
    pacenote("run", "a.plan", "--loadInputs=x:x.bin", "--exportOutput=o.json", *BRIEFLY)
    assert exported_output("o.json").tolist() == [[0, 3]]


def test_a_wide_range_of_batches_never_compiles(model):
    pacenote("build", model, "--saveEngine=a.plan", "--minShapes=x:0:1x4x8x8", "--maxShapes=x:0:40x4x8x8")
    for batch in (5, 24, 25, 39):
        assert not compiles_to_run(model, (batch, 4, 8, 8), "run", "a.plan")


def test_a_model_that_mixes_its_batch_is_not_padded():
    ports = [[helper.make_tensor_value_info(port, TensorProto.FLOAT, ["batch", 4])] for port in ("x:0", "y")]
    model = write_model("mix.onnx", [helper.make_node("Softmax", ["x:0"], ["y"], axis=0)], *ports)
    assert compiles_to_run(model, (5, 4), f"--onnx={model}", "--minShapes=x:0:1x4", "--maxShapes=x:0:40x4")


def test_unset_shapes_come_from_the_data(model):
    np.save("stack.npy", np.random.default_rng(0).normal(size=(6, 4, 5, 7)).astype("f"))
    text = pacenote("build", model, "--data=stack.npy", "--saveEngine=a.plan").stdout
    assert "built as 1x4x5x7" in text and "on 6 samples" in text
