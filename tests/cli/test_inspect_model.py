import shlex
from pathlib import Path

import numpy as np
import onnx
from program import pacenote, refusal, write_convnet

HEADER = '<ir_version: 8, opset_import: ["": 17, "acme": 1]>'


def fields(model):
    """The lines under each label."""
    found, label = {}, ""
    for line in pacenote("inspect", model).stdout.splitlines():
        label = line[:12].strip() or label
        found.setdefault(label, []).append(line[12:])
    return found


def test_everything_that_is_lacking_is_listed_at_once():
    text = """graph (float[batch, 3, height, ?] x, string[batch] words, bool flag) => (float[batch] y, seq(float) s) {
        a = acme.Warp(x, words)
        b = acme.Warp(a)
        unused = acme.Dead(a)
        c = Relu<slope = 1.0>(b)
        y = If(flag) <then_branch = g1 () => (float[N] t) { t = acme.Inner(c) },
                      else_branch = g2 () => (float[N] e) { e = Neg(c) }>
        s = SequenceConstruct(y)
    }"""
    onnx.save(onnx.parser.parse_model(f"{HEADER} {text}"), "model.onnx")
    found = fields("model.onnx")
    assert found["Input"] == ["x: fp32 batch x 3 x height x ?", "words: string batch", "flag: bool scalar"]
    assert found["Open"] == ["batch: axis 0 of x, axis 0 of words", "height: axis 2 of x", "?: axis 3 of x"]
    assert found["Lacking"] == [
        "Relu with the attribute 'slope' of opset 17 (node 'Relu_3')",
        "acme::Inner (node 'Inner_5')",
        "acme::Warp (2 nodes, first 'Warp_0')",
        "The type string ('words')",
        "The type sequence ('s')",
    ]
    assert "pacenote.onnxruntime" in found["Try"][0]


def test_the_command_to_try_works_whatever_the_file_is_called():
    found = fields(write_convnet(Path("it's $(a) net.bin")))
    assert found["Lacking"] == ["No operator"] and found["Open"] == ["No dimension"]
    program, *words = shlex.split(found["Try"][0])
    pacenote(*words, "--tuningTrials=1")
    assert program == "pacenote" and Path("it's $(a) net.plan").exists()


def test_missing_weights_are_reported_after_the_rest():
    model = onnx.parser.parse_model(f"{HEADER} graph (float[300] x) => (float[300] y) {{ y = Add(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(300, "f"), "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    Path("weights").unlink()
    found = fields("model.onnx")
    assert found["Input"] == ["x: fp32 300"] and "is missing" in found["Problem"][0]


def test_bad_files_are_named():
    Path("short.onnx").write_bytes(Path(write_convnet(Path("whole.onnx"))).read_bytes()[:200])
    assert "truncated" in refusal("inspect", "short.onnx")
    assert "absent.onnx" in refusal("inspect", "absent.onnx")
