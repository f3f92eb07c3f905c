"""The flags of real trtexec scripts work or are named, and no slip costs a file."""

import struct
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from program import BRIEFLY, assert_close, exported_output, pacenote, refusal, strict_json, with_int8, write_sample


@pytest.mark.parametrize(
    "words",
    [
        "--onnx=net.onnx --workspace=4096 --explicitBatch --avgTiming 8 --tempdir=. --sparsity=enable --dryRun",
        "--onnx=net.onnx --minScore=0.5 --labels=x --atol=1 --noTF32=false --calib=x",
        "build net.onnx --saveEngine=b.plan --exportTimes=t.json --dumpOutput --exportDetections=d.json --report=r",
        "run net.plan --fp16 --inputIOFormats=fp16:chw --builderOptimizationLevel=5 --maxRelativeError=1",
    ],
)
def test_a_flag_with_no_effect_is_named(engine, words):
    words = words.replace("net.plan", str(engine)).split()
    warnings = pacenote(*words, *BRIEFLY).stderr
    flags = {word.partition("=")[0] for word in words if word.startswith("--")} - {"--onnx", "--saveEngine"}
    assert [flag for flag in flags if flag not in warnings] == []


def test_flags_that_have_their_effect_are_not_warned_of(model):
    words = "--saveEngine=b.plan --exportTimes=t.json --inputIOFormats=chw --profilingVerbosity=verbose --noTF32"
    assert pacenote(f"--onnx={model}", *words.split(), *BRIEFLY).stderr == ""


@pytest.mark.parametrize(
    "words, kept",
    [
        ("--onnx=net.onnx --exportLayerInfo=link", "net.onnx"),
        ("--onnx=net.onnx --data=data --saveEngine=data/x.npy", "data/x.npy"),
        ("--onnx=net.onnx --loadInputs=x:0:a.in --exportOutput=./a.in", "a.in"),
        ("--onnx=net.onnx --saveEngine=a.out --exportTimes=a.out", "a.out"),
        ("--onnx=split.onnx --saveEngine=weights.bin", "weights.bin"),
        ("tune net.onnx --data=data/x.npy --tuningCacheFile=data/x.npy", "data/x.npy"),
    ],
)
def test_no_output_replaces_an_input_or_another_output(model, words, kept):
    write_sample(model, "a")
    Path("link").symlink_to("net.onnx")
    Path("data").mkdir()
    np.save("data/x.npy", np.ones((1, 4, 8, 8), "f"))
    onnx.save(onnx.load(model), "split.onnx", save_as_external_data=True, location="weights.bin")
    before = Path(kept).read_bytes()
    assert words.rpartition("=")[2].rpartition(":")[2] in refusal(*words.split(), "--backend=cpu")
    assert Path(kept).read_bytes() == before


def test_fp16_inputs_and_outputs_and_their_raw_files(model):
    expected = write_sample(model, "a")
    x = np.fromfile("a.in", "f").astype(np.float16)
    x.tofile("half.in")
    formats = "--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:hwc8+chw"
    pacenote(f"--onnx={model}", *formats, "--saveEngine=half.plan", "--buildOnly")
    pacenote("run", "half.plan", "--loadInputs=x:0:half.in", "--dumpRawBindingsToFile", *BRIEFLY)
    assert Path("x_0.input.1.4.8.8.fp16.raw").read_bytes() == x.tobytes()
    assert_close(np.fromfile("y.output.1.2.8.8.fp16.raw", np.float16).reshape(expected.shape), expected)


def test_fp32_ports_on_a_half_model_whose_output_is_read_again():
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float16[4] x, int64[1] n) => (float16[4] y, float16[1] z) {
        y = Neg(x)  z = Gather(y, n) }"""
    onnx.save(onnx.parser.parse_model(text), "half.onnx")
    np.float32([1, 2, 3, 4]).tofile("x.in")
    formats = "--inputIOFormats=fp32:chw", "--outputIOFormats=fp32:chw,fp16:chw"
    pacenote("--onnx=half.onnx", *formats, "--loadInputs=x:x.in", "--dumpRawBindingsToFile", *BRIEFLY)
    assert np.fromfile("y.output.4.fp32.raw", "f").tolist() == [-1, -2, -3, -4]
    assert np.fromfile("z.output.1.fp16.raw", np.float16).tolist() == [-2]
    assert "row-major" in refusal("--onnx=half.onnx", "--inputIOFormats=fp16:chw16")
    assert "cannot become" in refusal("--onnx=half.onnx", "--inputIOFormats=fp16:chw,fp16:chw")
    assert "one for each" in refusal("--onnx=half.onnx", "--inputIOFormats=chw,chw,chw")


def write_calibration_cache(model, shrink):
    """The true ranges on a.in, as TensorRT writes them, but with that of the tensor `b` divided by `shrink`."""
    whole = onnx.load(model)
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "asb")
    x = np.fromfile("a.in", "f").reshape(1, 4, 8, 8)
    values = onnxruntime.InferenceSession(whole.SerializeToString()).run(list("yasb"), {"x:0": x})
    lines = ["TRT-8601-EntropyCalibration2", "(Unnamed Layer* 3) [Constant]_output: 3c010a14"]
    for name, value in zip([*"yasb", "x:0"], [*values, x], strict=True):
        lines.append(f"{name}: {struct.pack('>f', abs(value).max() / 127 / (shrink if name == 'b' else 1)).hex()}")
    Path("calib.cache").write_text("\r\n".join(lines))


def test_int8_takes_its_ranges_from_a_tensorrt_cache(model):
    expected = write_sample(model, "a")
    build = f"--onnx={model}", "--int8", "--calib=calib.cache", "--setBuildRoute=-precision@second=int8"
    errors = []
    for shrink in (1, 10):
        write_calibration_cache(model, shrink)
        layers = "--exportLayerInfo=layers.json", "--profilingVerbosity=detailed"
        with_int8(*build, "--maxRelativeError=9", "--saveEngine=a.plan", "--skipInference", *layers)
        assert "int8" in [layer["Precision"] for layer in strict_json("layers.json")["Layers"]]
        with_int8("run", "a.plan", "--loadInputs=x:0:a.in", "--exportOutput=y.json", *BRIEFLY)
        errors.append(np.linalg.norm(exported_output("y.json") - expected) / np.linalg.norm(expected))
    assert errors[0] < 0.05 and errors[1] > 0.3

    for text, words in [("hello", "TRT-"), ("TRT-1\nb: 0.5", "hexadecimal"), ("TRT-1\nq: 3c010a14", "another model")]:
        Path("calib.cache").write_text(text)
        assert words in refusal(*build)
