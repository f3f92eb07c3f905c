"""Model files through the program. Each bad one gets its own message and exit code 1, in little memory."""

import json
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from peer import parse
from runner import PACENOTE

PLAIN = "g (float[4] x) => (float[4] y) { y = Add (x, w) }"
WEIGHTS = np.arange(4, dtype="f4")


def with_weights(**fields):
    model = parse(PLAIN)
    model.graph.initializer.append(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [4]} | fields))
    return model


def external(**entries):
    stated = [onnx.StringStringEntryProto(key=key, value=value) for key, value in entries.items()]
    return with_weights(data_location=TensorProto.EXTERNAL, external_data=stated)


GOOD = with_weights(raw_data=WEIGHTS.tobytes()).SerializeToString()


def build(path, *flags):
    # Past 500 MB of data an allocation fails, and the message is another.
    command = ["prlimit", "--data=500000000", PACENOTE, "build", path, "--backend=cpu", *flags]
    return subprocess.run([*command, f"--saveEngine={path.parent}/e.plan"], capture_output=True, text=True, timeout=60)


def assert_refused(path, *phrases):
    result = build(path)
    assert result.returncode == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr
    assert not (path.parent / "e.plan").exists()


def nested_ifs(depth):
    graph = parse("g () => (float[4] y0) { y0 = Neg (x) }").graph
    other = parse("g () => (float[4] z) { z = Neg (x) }").graph
    for level in range(1, depth):
        node = helper.make_node("If", ["c"], [f"y{level}"], then_branch=graph, else_branch=other)
        graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=f"y{level}")])
    return helper.make_model(graph)


def doubling_functions(count):
    head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    calls = [f"{head} F{i} (a) => (c) {{ b = local.F{i + 1} (a) c = local.F{i + 1} (b) }}" for i in range(count)]
    last = f"{head} F{count} (a) => (c) {{ c = Neg (a) }}"
    return parse("g (float[4] x) => (float[4] y) { y = local.F0 (x) }" + "".join(calls) + last)


def body(text):
    return parse(f"g (float[4] x) => (float[4] y) {{ {text} }}")


CASES = {
    "empty": (b"", "is empty"),
    "text": (b"just some words\n", "is not an ONNX model"),
    "noise": (np.random.default_rng(0).bytes(5000), "is not an ONNX model"),
    "truncated": (GOOD[: len(GOOD) // 2], "is truncated"),
    "damaged": (GOOD[:4] + b"\xff" * 20 + GOOD[24:], "is damaged"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    "page": (b"<!DOCTYPE html><html></html>", "is a web page"),
    "pickle": (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
    "tensorrt": (b"ftrt" + bytes(100), "is a TensorRT engine"),
    "ultralytics": (b'\x10\0\0\0{"author": "me"}ftrt', "is a TensorRT engine"),
    "cycle": (body("a = Add (x, y) y = Neg (a)"), "has a cycle"),
    "undefined": (parse(PLAIN), "reads 'w', which no input"),
    "twice": (body("y = Neg (x) y = Abs (x)"), "'y' is written twice"),
    "too_few_inputs": (body("y = Add (x)"), "(Add): It needs an input"),
    "bad_axis": (body("y = Softmax <axis = 3> (x)"), "has no axis 3"),
    "bad_shape": (body("s = Constant <value_ints = [3]> () y = Reshape (x, s)"), "as many elements as 3"),
    "unknown_attribute": (body("y = Relu <slope = 2.0> (x)"), "Relu with the attribute 'slope'"),
    "overflowing_input": (parse(f"g (float[{2**40}, {2**40}] x) => (float y) {{ y = Neg (x) }}"), "overflow"),
    "overflowing_weights": (with_weights(dims=[2**62, 4]), "overflow"),
    "negative_weights": (with_weights(dims=[-4]), "negative"),
    "short_weights": (with_weights(dims=[2**35], raw_data=bytes(16)), "holds 16 bytes"),
    "few_values": (with_weights(float_data=[1]), "holds 1 values"),
    "strings": (with_weights(data_type=TensorProto.STRING), "type string is not supported"),
    "missing_data": (external(location="absent.bin"), "absent.bin', which holds 'w', is missing"),
    "short_data": (external(location="w.bin", offset="8"), "is too short"),
    "wrong_length": (external(location="w.bin", length="12"), "has 12 bytes"),
    "bad_offset": (external(location="w.bin", offset="-1"), "is no size"),
    "data_above": (external(location="a/../../outside.bin"), "leaves the model's folder"),
    "data_linked_out": (external(location="link.bin"), "leaves the model's folder"),
    "huge_window": (
        parse(f"g (float[1, 5, 1] x) => (float y) {{ y = LRN <size = {2**31 - 1}> (x) }}"),
        "a window of at",
    ),
    "deep": (nested_ifs(33), "more than 32 deep"),
    "function_bomb": (doubling_functions(28), "more than 1000000 nodes"),
}


@pytest.fixture
def path(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    return folder / "m.onnx"


@pytest.mark.parametrize("name", CASES)
def test_bad_model(path, name):
    content, phrase = CASES[name]
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    assert_refused(path, phrase)


def test_absolute_external_path(path):
    path.write_bytes(external(location=str(path.parent.parent / "outside.bin")).SerializeToString())
    assert_refused(path, "leaves the model's folder")


def test_torch_archive(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", "weights")
    assert_refused(path, "PyTorch checkpoint", "torch.onnx.export")


def test_a_huge_wrong_file_is_not_read(path):
    with path.open("wb") as file:
        file.truncate(5 << 30)
    assert_refused(path, "is not an ONNX model")


def test_one_message_lists_every_missing_operator(path):
    branch = "b () => (float[4] r) { r = Inner (x) }"
    model = body(f"a = First (x) b = First (a) c = local.Second (b) y = If (c) <then_branch = {branch}>")
    path.write_bytes(model.SerializeToString())
    assert_refused(path, "First (2 nodes, first 'First_0'), Inner (node 'Inner_4'), local::Second (node")


def test_every_truncation_is_refused(runner, path):
    for size in range(len(GOOD) - 12):  # The last bytes import a domain that the model does not use.
        path.write_bytes(GOOD[:size])
        assert runner.run(path, [WEIGHTS]).status == "refused", size


def test_external_weights_are_read_from_their_offset(path):
    (path.parent / "w.bin").write_bytes(b"abc" + WEIGHTS.tobytes())
    path.write_bytes(external(location="./w.bin", offset="3", length="16").SerializeToString())
    (path.parent / "x.raw").write_bytes(WEIGHTS.tobytes())
    assert build(path).returncode == 0
    flags = [
        f"--loadInputs=x:{path.parent}/x.raw",
        f"--exportOutput={path.parent}/y.json",
        "--duration=0",
        "--warmUp=0",
    ]
    subprocess.run([PACENOTE, f"--loadEngine={path.parent}/e.plan", *flags], check=True, capture_output=True)
    assert json.loads((path.parent / "y.json").read_text())[0]["values"] == [0, 2, 4, 6]


def test_external_weights_may_be_links_in_a_hugging_face_cache(tmp_path):
    folder = tmp_path / "snapshots" / "0a1b" / "onnx"
    folder.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for name, content in {"w.bin": WEIGHTS.tobytes(), "m.onnx": external(location="w.bin").SerializeToString()}.items():
        (tmp_path / "blobs" / name[0]).write_bytes(content)
        (folder / name).symlink_to(f"../../../blobs/{name[0]}")
    assert build(folder / "m.onnx").returncode == 0
