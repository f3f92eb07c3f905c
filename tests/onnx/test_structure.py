"""Control flow, local functions, host tails and ONNX Runtime's quantisers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from peer import assert_matches, expected_outputs, one_node, parse

X = np.array([1, -2, 3, 0], "f4")


def branching(then, otherwise):
    return parse(f"""g (float[4] x, bool c, int64 i) => (float[?] y) {{
        y = If (c) <then_branch = a () => (float[?] p) {{ {then} }},
                    else_branch = b () => (float[?] q) {{ {otherwise} }}>
    }}""")


@pytest.mark.parametrize("condition", [True, False])
@pytest.mark.parametrize(
    ("then", "otherwise", "status"),
    [("p = Relu (x)", "q = Neg (x)", "compiled"), ("p = Relu (x)", "q = Concat <axis = 0> (x, x)", "tail")],
)
def test_if_on_a_run_time_condition(runner, condition, then, otherwise, status):
    assert assert_matches(runner, branching(then, otherwise), [X, np.array(condition), np.array(0)]).status == status


def test_a_bad_index_in_the_branch_not_taken_is_harmless(runner):
    model = branching("g = Gather (x, i) p = Add (x, g)", "q = Neg (x)")
    assert_matches(runner, model, [X, np.array(False), np.array(99)])


def test_a_branch_that_does_not_fit_the_shapes_fails_only_when_taken(runner):
    model = branching("p = Relu (x)", "s = Constant <value_ints = [3]> () q = Reshape (x, s)")
    assert assert_matches(runner, model, [X, np.array(True), np.array(0)]).status == "compiled"
    assert "out of range" in runner.run(model, [X, np.array(False), np.array(0)]).detail


@pytest.mark.parametrize(
    ("trips", "goes_on", "status"),
    [
        ("Constant <value_int = 3> ()", "Identity (go)", "compiled"),
        ("Constant <value_int = 0> ()", "Identity (go)", "compiled"),
        ("Identity (n)", "Identity (go)", "tail"),
        ("Constant <value_int = 9> ()", "Less (i, n)", "tail"),
    ],
)
def test_loop(runner, trips, goes_on, status):
    model = parse(f"""g (float[4] x, int64 n) => (float[4] y, float[?, 4] all) <bool yes = {{1}}> {{
        m = {trips}
        y, all = Loop (m, yes, x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w, float[4] s) {{
            on = {goes_on} w = Add (v, x) s = Mul (w, v)
        }}>
    }}""")
    assert assert_matches(runner, model, [X, np.array(2)]).status == status


@pytest.mark.parametrize("position", ["Constant <value_int = -1> ()", "Identity (i)"])
def test_sequences_also_cross_into_the_tail(runner, position):
    model = parse(f"""g (float[4] x, int64 i) => (float[?] y, float[?] z, int64 n) {{
        parts = SplitToSequence (x) r = Relu (x) p = {position}
        more = SequenceInsert (parts, r, p) fewer = SequenceErase (more)
        y = ConcatFromSequence <axis = 0> (fewer) z = SequenceAt (more, p) n = SequenceLength (fewer)
    }}""")
    assert_matches(runner, model, [X, np.array(1)])


def test_only_what_follows_a_data_dependent_size_is_in_the_tail(runner):
    model = parse("""g (float[4] x) => (float[1, ?] y, float[4] r, float[4] x, float k) <float k = {2}> {
        r = Relu (x) where = NonZero (r) picked = Gather (r, where) y = Mul (picked, k)
    }""")
    for x in (X, -abs(X)):
        result = assert_matches(runner, model, [x])
        assert (result.status, result.detail) == ("tail", "1")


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
