"""The products of a dynamically quantised model are exact at every precision, and run in INT8 where it is allowed."""

import numpy as np
import pytest
from onnx import helper
from program import BRIEFLY, CPU_HAS_INT8, needs_cuda, on_cuda, pacenote, strict_json, write_model

# The input's type, its zero point's shape, the weights' type, their zero points, and the length of the sum.
FORMS = {
    "symmetric": ("u1", (), "i1", 0, 80),
    "a zero point for each row": ("i1", (5,), "i1", 0, 33),
    "unsigned weights": ("u1", (), "u1", np.arange(24) * 11, 48),
    "a sum beyond 2^24": ("u1", (), "u1", 131, 2100),
}


def random_bytes(random, shape, kind):
    return np.array(random.integers(np.iinfo(kind).min, np.iinfo(kind).max + 1, shape), kind)


def write_product(kind, zero_shape, weight_kind, weight_zeros, depth):
    """Gives the flags that run it, and the right result."""
    random = np.random.default_rng(depth)
    x, weights = random_bytes(random, (5, depth), kind), random_bytes(random, (depth, 24), weight_kind)
    x[0], weights[:, 0] = np.iinfo(kind).max, np.iinfo(weight_kind).max  # The largest sum.
    weights[:, 1] = random.choice([0, 50], depth)  # A finer step than 1 would fit these too.
    zero, weight_zeros = random_bytes(random, zero_shape, kind), np.array(weight_zeros, weight_kind)
    y = (x.astype("i4") - zero.reshape(-1, 1)) @ (weights.astype("i4") - weight_zeros)
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in (("x", x), ("zero", zero), ("y", y))
    ]
    node = helper.make_node("MatMulInteger", ["x", "w", "zero", "w_zero"], ["y"])
    write_model("product.onnx", [node], ports[:2], ports[2:], {"w": weights, "w_zero": weight_zeros})
    x.tofile("x.bin")
    zero.tofile("zero.bin")
    return ["--onnx=product.onnx", "--loadInputs=x:x.bin,zero:zero.bin"], y


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("precision", ["auto", "fp16", "bf16"])
@pytest.mark.parametrize("form", FORMS)
def test_it_is_exact(form, precision, backend):
    flags, expected = write_product(*FORMS[form])
    flags += [f"--backend={backend}", f"--precision={precision}", "--setBuildRoute=-precision=auto", *BRIEFLY]
    flags += ["--exportOutput=y.json", "--exportLayerInfo=layers.json", "--profilingVerbosity=detailed"]
    result = on_cuda(*flags) if backend == "cuda" else pacenote(*flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert strict_json("y.json")[0]["values"] == expected.ravel().tolist()
    if precision == "auto" and (backend == "cuda" or CPU_HAS_INT8):
        layers = strict_json("layers.json")["Layers"]
        assert {layer["Precision"] for layer in layers if layer["MultiplyAdds"]} == {"int8"}


@pytest.mark.skipif(not CPU_HAS_INT8, reason="needs a CPU with INT8")
@pytest.mark.parametrize(("flags", "in_int8"), [(["build"], True), (["build", "--precision=fp32"], False), ([], False)])
def test_build_keeps_a_quantised_model_in_integers_on_the_cpu(flags, in_int8):
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["codes", "scale", "zero"]),
        helper.make_node("MatMulInteger", ["codes", "w", "zero"], ["y"]),
    ]
    x, y = helper.make_tensor_value_info("x", 1, [5, 80]), helper.make_tensor_value_info("y", 6, [5, 24])
    write_model("product.onnx", nodes, [x], [y], {"w": random_bytes(np.random.default_rng(0), (80, 24), "i1")})
    pacenote(*flags, "--onnx=product.onnx", "--backend=cpu", "--saveEngine=e.plan", "--skipInference")
    assert ("100.0% in int8" in pacenote("inspect", "e.plan").stdout) == in_int8
