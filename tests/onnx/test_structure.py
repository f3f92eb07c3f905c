"""Local functions, odd files and ONNX Runtime's quantisers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from peer import assert_matches, expected_outputs, one_node, parse

X = np.array([1, -2, 3, 0], "f4")


def test_local_functions_nest_and_pass_attributes(runner):
    model = parse("""g (float[4] x) => (float[4] y, float[4] z) {
            y = local.Outer <slope = 0.5> (x) z = local.Outer (y)
        }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope: float = 0.25> (a) => (y) { x = local.Inner <alpha: float = @slope> (a) y = Add (x, a) }
        <domain: "local", opset_import: ["": 18]>
        Inner <alpha> (a) => (y) { y = LeakyRelu <alpha: float = @alpha> (a) }""")
    assert_matches(runner, model, [X])


def test_odd_names_and_unsorted_nodes(runner):
    model = parse("""g (float[4] "a b:0") => (float[4] "out/é 1") {
        "out/é 1" = Neg ("t@=") "t@=" = Relu ("a b:0")
    }""")
    assert_matches(runner, model, [X])


@pytest.mark.parametrize(
    "other", ["Neg (x)", "MatMul (x, w)", "Gemm <transB = 1> (u, u)", "Transpose <perm = [1, 0]> (u)"]
)
def test_weights_that_are_read_transposed_may_be_shared(runner, other):
    model = parse(f"""g (float[2, 2] x) => (float[2, 2] y, float[2, 2] z)
        <float[2, 2] w = {{1, 2, 3, 4}}, float[2, 2] u = {{5, 6, 7, 8}}>
        {{ y = Gemm <transB = 1> (x, w) z = {other} }}""")
    assert_matches(runner, model, [X.reshape(2, 2)])


def test_sparse_initializer(runner):
    model = parse("g (float[4] x) => (float[2, 4] y) { y = Add (x, w) }")
    values, indices = numpy_helper.from_array(X[:2], "w"), numpy_helper.from_array(np.array([[0, 1], [1, 3]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 4]))
    assert_matches(runner, model, [X])


def peer_saturates():
    """Without VNNI, ONNX Runtime sums pairs of unsigned times signed bytes in 16 bits."""
    x = np.full((1, 4), 255, "u1")
    (y,) = expected_outputs(one_node("MatMulInteger", [x], [np.full((4, 1), 127, "i1")]), [x])
    return y.item() != 4 * 255 * 127


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_models_from_the_quantisers(runner, tmp_path, form, per_channel):
    model = parse("""g (float[2, 3, 8, 8] x) => (float[2, 5] y, float[2, 5] z) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w, b) s = Sigmoid (c) m = Mul (c, s) l = LeakyRelu <alpha = 0.1> (c)
        a = Add (m, l) j = Concat <axis = 1> (a, s) p = AveragePool <kernel_shape = [2, 2]> (j)
        q = GlobalAveragePool (p) f = Flatten (q) e = Gemm <transB = 1> (f, u, d) y = Softmax (e) z = MatMul (e, v)
    }""")
    generator = np.random.default_rng(0)
    for name, shape in {"w": (4, 3, 3, 3), "b": (4,), "u": (5, 8), "d": (5,), "v": (5, 5)}.items():
        model.graph.initializer.append(numpy_helper.from_array(generator.normal(0, 0.3, shape).astype("f4"), name))
    del model.opset_import[1]
    x, source, target = generator.normal(size=(2, 3, 8, 8)).astype("f4"), tmp_path / "f.onnx", tmp_path / "q.onnx"
    onnx.save(model, source)

    class Samples(quantization.CalibrationDataReader):
        left = iter([{"x": x}])

        def get_next(self):
            return next(self.left, None)

    types = {"per_channel": per_channel, "weight_type": quantization.QuantType.QUInt8}
    # Weights per channel are signed, and 7 bits keep their sums from saturating.
    types["reduce_range"] = per_channel and form == "QOperator" and peer_saturates()
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, **types)
    else:
        types["activation_type"] = quantization.QuantType.QUInt8
        quantization.quantize_static(source, target, Samples(), quantization.QuantFormat[form], **types)
    assert_matches(runner, onnx.load(target), [x], atol=0.012)  # One step of the coarsest output.
