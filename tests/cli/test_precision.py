import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from program import CPU_HAS_INT8, LAUNCHER, PROGRAM, needs_cuda, on_cuda, pacenote, strict_json, with_int8, write_model

FUSES = not LAUNCHER or not CPU_HAS_INT8  # Then with_int8() builds for a GPU, which makes one step of small layers.


def write_spiky(tmp_path, through_weights):
    """Four layers. One channel of the third one's input dwarfs the others, which INT8 then cannot tell apart.

    With `through_weights` every channel is large and the layer's weights cancel that, which ten bits cannot do.
    """
    random = np.random.default_rng(0)
    weights = {f"w{i}": (random.normal(size=(32, 32)) / 6).astype("f") for i in range(4)}
    if through_weights:
        weights["w2"] -= weights["w2"].mean(0)
        weights["spike"] = np.full(32, 500, "f")
    else:
        weights["w2"][0] = 0
        weights["spike"] = np.eye(32, dtype="f")[0] * 500
    nodes = []
    for i in range(4):
        if i == 2:
            nodes.append(helper.make_node("Add", ["x2", "spike"], ["spiked"]))
        nodes.append(
            helper.make_node("MatMul", ["spiked" if i == 2 else f"x{i}", f"w{i}"], [f"y{i}"], name=f"layer{i}")
        )
        nodes.append(helper.make_node("Tanh", [f"y{i}"], [f"x{i + 1}"]))
    (tmp_path / "data").mkdir()
    for i in range(8):
        np.save(tmp_path / "data" / f"{i}.npy", random.uniform(-1, 1, (2, 16, 32)).astype("f"))
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, (2, 16, 32))] for name in ("x0", "x4")]
    return write_model(tmp_path / "spiky.onnx", nodes, *ports, weights)


@pytest.fixture
def spiky(tmp_path):
    return write_spiky(tmp_path, False), "--data=data", "--precision=int8", "--maxRelativeError=0.1"


def layers_of(engine):
    pacenote("inspect", engine, "--skipInference", "--exportLayerInfo=layers.json")
    return [layer for layer in strict_json("layers.json")["Layers"] if layer["MultiplyAdds"]]


def reasons_in(engine):
    """By layer. A step of several layers, as a GPU makes here, names those that it has reasons for."""
    reasons = {}
    for step in layers_of(engine):
        for reason in filter(None, step["PrecisionReason"].split("; ")):
            name, text = reason.split(": ") if " .. " in step["Name"] else (step["Nodes"][0], reason)
            reasons[name] = text
    return reasons


def test_a_build_raises_only_the_harmful_layer_and_says_why(spiky):
    with_int8("build", *spiky, "--saveEngine=net.plan")
    assert [layer["Precision"] == "int8" for layer in layers_of("net.plan")] == (
        [True] if FUSES else [True, True, False, True]
    )
    assert reasons_in("net.plan") == {"layer2": "it would cause 100% of the error of int8"}


@needs_cuda
def test_a_kernel_of_several_types_names_the_layer_that_stayed_higher(spiky):
    assert on_cuda("build", *spiky, "--backend=cuda", "--saveEngine=net.plan").returncode == 0
    (step,) = layers_of("net.plan")
    assert (step["Precision"], step["PrecisionReason"]) == ("int8", "layer2: it would cause 100% of the error of int8")


@needs_cuda
@pytest.mark.parametrize("command, in_fp32", [("build", 4), ("build --fp16", 1), ("tune --tuningTrials=2", 1)])
def test_a_layer_that_ten_bits_spoil_gets_exact_fp32(tmp_path, command, in_fp32):
    flags = (write_spiky(tmp_path, True), "--data=data", "--backend=cuda", "--saveEngine=net.plan")
    assert on_cuda("build", *flags, "--setBuildRoute=-cuda:tf32=on").returncode == 1
    result = on_cuda(*command.split(), *flags)
    assert result.returncode == 0, result.stderr
    assert "-cuda:tf32=off" in result.stdout + result.stderr
    assert [layer["Precision"] for layer in layers_of("net.plan")].count("fp32") == in_fp32


def test_explain_names_the_layer_and_its_override_works(spiky):
    with_int8("build", *spiky, "--setBuildRoute=-precision=int8", "--saveEngine=net.plan", status=1)
    said = with_int8("explain", *spiky, "--setBuildRoute=-precision=int8").stdout
    (override,) = re.findall(r'Blame -precision at the layer layer2\. This passes: --setBuildRoute="(.*)"', said)
    with_int8("build", *spiky, f"--setBuildRoute={override}", "--saveEngine=net.plan")
    assert "nothing to explain" in with_int8("explain", *spiky, f"--setBuildRoute={override}").stdout


def test_explain_fails_where_nothing_helps(spiky):
    np.zeros((2, 16, 32), "f").tofile("in")
    np.ones((2, 16, 32), "f").tofile("out")
    wrong = ("--loadInputs=x0:in", "--loadRefOutputs=x4:out", "--accuracyThreshold=0.01")
    assert "No change of one knob" in pacenote("explain", spiky[0], *wrong, status=1).stderr


def test_int8_without_data_is_said_loudly(spiky):
    result = with_int8("build", spiky[0], "--precision=int8", "--maxRelativeError=1", "--saveEngine=net.plan")
    assert re.search(r"int8 was asked for, but ONLY 0%.*--data", result.stderr)


def test_int8_on_a_processor_that_lacks_it_is_said_loudly(spiky):
    result = pacenote("build", *spiky, "--backend=cpu", "--arch=portable", "--saveEngine=net.plan")
    assert "int8 was asked for, but this processor has no fast arithmetic for it" in result.stderr
    assert {layer["Precision"] for layer in layers_of("net.plan")} == {"fp32"}


def test_an_image_model_without_data_gets_the_photograph_that_the_program_holds(tmp_path, monkeypatch):
    installed = next(Path("/usr/share/matplotlib").rglob("grace_hopper.jpg"), None)
    if not installed:
        pytest.skip("python-matplotlib-data is not installed")
    assert installed.read_bytes() in Path(PROGRAM).read_bytes()
    monkeypatch.delenv("PACENOTE_PHOTOGRAPH", raising=False)
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 3, 64, 64))
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    model = write_model(tmp_path / "image.onnx", [helper.make_node("Relu", ["x"], ["y"])], [image], [result])
    assert "public-domain photograph" in pacenote("build", model, "--saveEngine=net.plan").stdout
    monkeypatch.setenv("PACENOTE_PHOTOGRAPH", "")
    assert "seeded values" in pacenote("build", model, "--saveEngine=net.plan").stdout


def test_a_cached_route_that_misses_a_tighter_budget_is_set_aside(spiky):
    flags = (*spiky[:-1], "--saveEngine=net.plan", "--timingCacheFile=timing")
    with_int8("build", *flags, "--maxRelativeError=1000", "--builderOptimizationLevel=4")
    assert "layer2" not in reasons_in("net.plan")
    assert FUSES or layers_of("net.plan")[2]["Precision"] == "int8"
    result = with_int8("build", *flags, spiky[-1])
    assert "goes on without it" in result.stdout + result.stderr
    assert "layer2" in reasons_in("net.plan")
    assert FUSES or layers_of("net.plan")[2]["Precision"] != "int8"
