"""The program as a user runs it, and small models to give it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("PACENOTE", str(ROOT / "build" / "pacenote"))
BRIEFLY = ("--warmUp=0", "--duration=0", "--iterations=3")
EMULATE = Path(PROGRAM).parent / "emulate"
LAUNCHER = [] if Path("/dev/nvidiactl").exists() else [EMULATE]
CPU_FLAGS = Path("/proc/cpuinfo").read_text()
CPU_HAS_INT8 = "vnni" in CPU_FLAGS or ("avx2" in CPU_FLAGS and "avx512" not in CPU_FLAGS)

needs_cuda = pytest.mark.skipif(bool(LAUNCHER) and not EMULATE.exists(), reason="needs a GPU or the emulator")


def pacenote(*words, status=0):
    result = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def on_cuda(*words, environment=()):
    """On the emulator where there is no GPU."""
    command = [*LAUNCHER, "env", *environment, PROGRAM, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def with_int8(*words, status=0):
    """On a back end that multiplies in INT8, which not every CPU does."""
    if CPU_HAS_INT8:
        return pacenote(*words, status=status)
    if LAUNCHER and not EMULATE.exists():
        pytest.skip("needs a CPU with INT8, a GPU or the emulator")
    result = on_cuda(*words)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def refusal(*words):
    return pacenote(*words, status=1).stderr


def write_model(path, nodes, inputs, outputs, weights=()):
    initializers = [numpy_helper.from_array(array, name) for name, array in dict(weights).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def write_convnet(path, shape=(1, 4, 8, 8), output="y"):
    """Conv, SiLU and Conv, from `x:0`."""
    random = np.random.default_rng(0)
    return write_model(
        path,
        [
            helper.make_node("Conv", ["x:0", "w1"], ["a"], name="first", pads=[1, 1, 1, 1]),
            helper.make_node("Sigmoid", ["a"], ["s"]),
            helper.make_node("Mul", ["a", "s"], ["b"]),
            helper.make_node("Conv", ["b", "w2"], [output], name="second"),
        ],
        [helper.make_tensor_value_info("x:0", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        {"w1": random.normal(size=(16, 4, 3, 3)).astype("f"), "w2": random.normal(size=(2, 16, 1, 1)).astype("f")},
    )


def write_sample(model, stem, shape=(1, 4, 8, 8), seed=1):
    """Writes STEM.in and, by ONNX Runtime, STEM.out. Returns that output."""
    x = np.random.default_rng(seed).normal(size=shape).astype("f")
    (y,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"x:0": x})
    x.tofile(f"{stem}.in")
    y.tofile(f"{stem}.out")
    return y


def strict_json(path):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def exported_output(path):
    (output,) = strict_json(path)
    return np.array(output["values"], "f").reshape([int(extent) for extent in output["dimensions"].split("x")])


def assert_close(actual, expected):
    """Loose enough for TF32."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=3e-3 * np.abs(expected).max())
