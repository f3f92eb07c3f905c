"""One engine over ranges of shapes, and outputs whose shapes depend on data."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from program import BRIEFLY, assert_close, exported_output, pacenote, refusal, write_convnet, write_model, write_sample

WIDE = ("--minShapes=x:0:1x4x4x4", "--optShapes=x:0:2x4x8x8", "--maxShapes=x:0:4x4x32x32")


@pytest.fixture
def model(tmp_path):
    return write_convnet(tmp_path / "net.onnx", ("batch", 4, "height", "width"))


def assert_runs(model, shape, *source):
    expected = write_sample(model, "a", shape)
    text = "x".join(map(str, shape))
    pacenote(*source, f"--shapes=x:0:{text}", "--loadInputs=x:0:a.in", "--exportOutput=o.json", *BRIEFLY)
    assert_close(exported_output("o.json"), expected)


def test_a_range_needs_no_model_file_and_no_more_room(model):
    Path("copy.onnx").write_bytes(model.read_bytes())
    flags = ("--prebuildShapes=x:0:3x4x9x9", "--compileNewShapes", "--verbose")
    assert "FP32 model at (x:0: 3x4x9x9)" in pacenote("build", "copy.onnx", "--saveEngine=a.plan", *WIDE, *flags).stdout
    Path("copy.onnx").unlink()
    for shape in [(1, 4, 4, 4), (4, 4, 32, 32), (3, 4, 17, 5)]:
        assert_runs(model, shape, "run", "a.plan")
    assert "x:0: 1x4x4x4 to 4x4x32x32" in refusal("run", "a.plan", "--shapes=x:0:5x4x8x8")
    pacenote("build", model, "--saveEngine=a.plan", "--backend=cpu", *WIDE)  # Kernels would outweigh so small a model.
    assert Path("a.plan").stat().st_size < 3 * model.stat().st_size


def test_building_and_running_at_another_shape_in_one_command(model):
    assert_runs(model, (3, 4, 6, 7), f"--onnx={model}", *WIDE)


def test_several_profiles(model):
    first = ("--profile=0", "--minShapes=x:0:1x4x8x8", "--maxShapes=x:0:4x4x8x8")
    pacenote("build", model, "--saveEngine=a.plan", *first, "--profile=1", "--optShapes=x:0:1x4x16x16")
    for shape in [(3, 4, 8, 8), (1, 4, 16, 16)]:
        assert_runs(model, shape, "run", "a.plan")
    assert "1x4x16x16" in pacenote("run", "a.plan", "--useProfile=1", *BRIEFLY).stdout
    assert "1x4x8x8 to 4x4x8x8; or x:0: 1x4x16x16" in refusal("run", "a.plan", "--shapes=x:0:2x4x16x16")
    assert "at most 1" in refusal("run", "a.plan", "--useProfile=2")


def test_a_build_without_flags_takes_a_range_and_says_which(model):
    assert "The engine takes (x:0: 1x4x1x1 to " in pacenote("build", model, "--saveEngine=a.plan").stdout
    assert_runs(model, (3, 4, 50, 21), "run", "a.plan")
    pacenote("build", model, "--saveEngine=a.plan", "--shapes=x:0:1x4x8x8")
    assert "range (x:0: 1x4x8x8)" in refusal("run", "a.plan", "--shapes=x:0:1x4x9x8")


def test_sizes_that_the_model_cannot_take_are_explained():
    port = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4, 8, "width"])] for name in ("x:0", "y")]
    nodes = [helper.make_node("SpaceToDepth", ["x:0"], ["a"], blocksize=4)]
    model = write_model("blocks.onnx", [*nodes, helper.make_node("DepthToSpace", ["a"], ["y"], blocksize=4)], *port)
    assert "axis 3 of 'x:0' is a multiple of 4" in pacenote("build", model, "--saveEngine=a.plan").stdout
    assert "It would take (x:0: 1x4x8x20)" in refusal("run", "a.plan", "--shapes=x:0:1x4x8x21")


def test_without_a_verb_an_unset_dimension_becomes_one_with_a_warning(model):
    assert "built as 1x4x1x1" in pacenote(f"--onnx={model}", *BRIEFLY).stderr


def test_an_output_whose_shape_depends_on_data():
    write_model(
        "find.onnx",
        [helper.make_node("Relu", ["x"], ["r"]), helper.make_node("NonZero", ["r"], ["y"], name="find")],
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [4])],
        [helper.make_tensor_value_info("y", TensorProto.INT64, [1, None])],
    )
    pacenote("build", "find.onnx", "--saveEngine=a.plan")
    assert "y: int64 1x?" in pacenote("inspect", "a.plan").stdout
    np.array([1, -1, 0, 2], "f").tofile("x.bin")
    pacenote("run", "a.plan", "--loadInputs=x:x.bin", "--exportOutput=o.json", *BRIEFLY)
    assert exported_output("o.json").tolist() == [[0, 3]]


def test_a_model_that_mixes_its_batch():
    ports = [[helper.make_tensor_value_info(port, TensorProto.FLOAT, ["batch", 4])] for port in ("x:0", "y")]
    model = write_model("mix.onnx", [helper.make_node("Softmax", ["x:0"], ["y"], axis=0)], *ports)
    assert_runs(model, (5, 4), f"--onnx={model}", "--minShapes=x:0:1x4", "--maxShapes=x:0:40x4")


def test_samples_of_many_shapes_set_the_range_and_are_tuned_for(model):
    Path("data").mkdir()
    for height, width in (5, 700), (9, 11), (6, 20):
        np.save(f"data/{height}.npy", np.random.default_rng(0).normal(size=(1, 4, height, width)).astype("f"))
    text = pacenote("build", model, "--data=data", "--saveEngine=a.plan").stdout
    assert "x4x9x700), and (x:0: 1x4x6x20) is typical" in text and "on 3 samples" in text
    pacenote("tune", model, "--data=data", "--saveEngine=a.plan", "--tuningTrials=2", "--precision=fp32")
    assert_runs(model, (2, 4, 7, 333), "run", "a.plan")
    assert "1x4x5x700" in pacenote("run", "a.plan", "--data=data", *BRIEFLY).stdout
    assert "5.npy does not suit" in refusal("build", model, "--data=data", "--saveEngine=a.plan", *WIDE)


def test_an_input_that_picks_a_branch_gets_a_valid_value():
    graph = """<ir_version: 8, opset_import: ["": 17]> branches (float[4] x, int64 rate) => (float[4] y) {
        known = Constant<value_int=16000>()
        is_known = Equal(rate, known)
        y = If(is_known) <then_branch = a() => (float[4] negated) { negated = Neg(x) },
                          else_branch = b() => (float[4] broken) { far = Add(rate, known)  one = Gather(x, far)
                                                                   broken = Add(x, one) }>
    }"""
    onnx.save(onnx.parser.parse_model(graph), "branches.onnx")
    pacenote("build", "branches.onnx", "--saveEngine=a.plan")
    pacenote("run", "a.plan", *BRIEFLY)


def test_unset_shapes_come_from_the_data(model):
    np.save("stack.npy", np.random.default_rng(0).normal(size=(6, 4, 5, 7)).astype("f"))
    text = pacenote("build", model, "--data=stack.npy", "--saveEngine=a.plan").stdout
    assert "(x:0: 1x4x5x7) is typical" in text and "on 6 samples" in text
    assert "built as 1x4x5x7" in pacenote(f"--onnx={model}", "--data=stack.npy", *BRIEFLY).stdout
