"""If, Loop and Scan as regions, against ONNX Runtime."""

import copy
import re

import numpy as np
import pytest
from onnx import numpy_helper
from peer import assert_matches, parse

LENGTHS = [((1,), (4,), (9,))]
SCALAR = ((), (), ())


def numbers(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype("f4")


def by_length(test, then, otherwise, after="Identity (r)"):
    return parse(f"""g (float[L] x) => (y) <int64 one = {{1}}, int64 five = {{5}}, int64[1] first = {{0}}> {{
        n = Size (x) c = {test}
        r = If (c) <then_branch = a () => (p) {{ {then} }}, else_branch = b () => (q) {{ {otherwise} }}>
        y = {after}
    }}""")


@pytest.mark.parametrize(("test", "regions"), [("Less (n, five)", 1), ("Less (n, one)", 0)])
def test_sizes_choose_a_branch_or_their_bounds_do(runner, test, regions):
    model = by_length(test, "p = Concat <axis = 0> (x, x)", "q = Softmax (x)", "Tanh (r)")
    for length in (1, 4, 5, 9):
        assert assert_matches(runner, model, [numbers(length)], ranges=LENGTHS).graph.count("= If(") == regions


def test_tiny_branches_of_one_shape_are_both_computed(runner):
    model = by_length("Less (n, five)", "p = Relu (x)", "q = Neg (x)")
    for length in (4, 5):
        assert "= If(" not in assert_matches(runner, model, [numbers(length)], ranges=LENGTHS).graph


def test_a_branch_need_not_fit_the_typical_sizes(runner):
    model = by_length("Less (n, five)", "p = Neg (x)", "k = Constant <value_ints = [5]> () q, i = TopK (x, k)")
    for length in (2, 5, 8):
        assert_matches(runner, model, [numbers(length)], ranges=LENGTHS)


@pytest.mark.parametrize(
    ("after", "length", "accepted"), [("Neg (r)", 3, "2:4:9"), ('Einsum <equation = "->"> (r)', 1, "1\n")]
)
def test_sizes_that_choose_a_rank_narrow_the_range(runner, after, length, accepted):
    model = by_length("Equal (n, one)", "p = Squeeze (x, first)", "q = Identity (x)", after)
    assert accepted in assert_matches(runner, model, [numbers(length)], ranges=LENGTHS).graph


def test_what_both_branches_need_shapes_the_inputs(runner):
    model = parse("""g (float[A] x, float[B] z, bool c) => (y) {
        y = If (c) <then_branch = a () => (p) { s = Add (x, z) p = Softmax (s) },
                    else_branch = b () => (q) { q = Sub (x, z) }>
    }""")
    ranges = [((2,), (4,), (9,))] * 2 + [SCALAR]
    assert (
        assert_matches(runner, model, [numbers(3), numbers(3), np.array(True)], ranges=ranges).graph.count("input s0")
        == 2
    )


@pytest.mark.parametrize("taken", [True, False])
def test_branches_may_measure_and_give_sequences(runner, taken):
    model = parse("""g (float[4] x, bool c) => (y, z) {
        one = SequenceConstruct (x)
        list, y = If (c) <
            then_branch = a () => (more, p) { n = Neg (x) more = SequenceInsert (one, n) r = Relu (x) p = NonZero (r) },
            else_branch = b () => (same, q) { same = SequenceConstruct (x) q = NonZero (x) }>
        z = ConcatFromSequence <axis = 0> (list)
    }""")
    assert_matches(runner, model, [numbers(4), np.array(taken)])


def looping(body, carried="x", results="y", after="", before="", trips="n", outputs="y"):
    return parse(f"""g (float[L, 3] x, int64 n) => ({outputs})
        <bool yes = {{1}}, int64[1] first = {{0}}, int64[1] one = {{1}}, int64 many = {{70}}, float goal = {{50}}> {{
        {before}
        {results} = Loop ({trips}, yes, {carried}) <body = b {body}>
        {after}
    }}""")


HEAD = "(int64 i, bool go, v) => (on, w"
LOOPS = {
    "grows": looping(HEAD + ") { on = Identity (go) t = Tanh (x) w = Concat <axis = 0> (t, v) }"),
    "grows for many trips": looping(
        HEAD + ") { on = Identity (go) t = Slice (v, first, one) w = Concat <axis = 0> (v, t) }", trips="many"
    ),
    "shrinks": looping(HEAD + ") { on = Identity (go) e = Constant <value_ints = [99]> () w = Slice (v, one, e) }"),
    "until the data says so": looping(
        HEAD + """, float s) { a = Abs (x) w = Add (v, a) s = ReduceMax <keepdims = 0> (w) on = Less (s, goal) }""",
        results="y, all",
        outputs="y, all",
        trips='""',
    ),
    "slices by its number": looping(
        HEAD
        + """, s) { on = Identity (go) b = Unsqueeze (i, first) e = Add (b, one)
            s = Slice (x, b, e, one) w = Add (v, s) }""",
        results="last, y",
        before="three = Constant <value_int = 3> () m = Min (n, three) k = Constant <value_int = 1> () l = Max (m, k)",
        trips="l",
        outputs="last, y",
    ),
    "appends to a sequence": looping(
        "(int64 i, bool go, v, l) => (on, w, more) { on = Identity (go) w = Sin (v) more = SequenceInsert (l, w) }",
        before="none = SequenceEmpty () k = Constant <value_int = 1> () m = Add (n, k)",
        carried="x, none",
        trips="m",
        results="last, items",
        outputs="y, z, count, item",
        after="""y = ConcatFromSequence <axis = 1> (items) z = ConcatFromSequence <axis = -1, new_axis = 1> (items)
            count = SequenceLength (items) item = SequenceAt (items, n)""",
    ),
    "reads its sequence": looping(
        HEAD + ") { on = Identity (go) l = SequenceAt (v, i) c = Cos (l) w = SequenceInsert (v, c) }",
        before="rows = SplitToSequence (x)",
        carried="rows",
        results="items",
        after="y = ConcatFromSequence <axis = 0> (items)",
    ),
    "nests": looping(
        HEAD
        + """) { on = Identity (go)
            w = Loop (i, yes, v) <body = c (int64 j, bool g, u) => (o, t) { o = Identity (g) t = Add (u, x) }> }"""
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops(runner, name):
    for length, trips in ((1, 0), (3, 2), (6, 5)):
        result = assert_matches(
            runner, LOOPS[name], [numbers(length, 3), np.array(trips)], ranges=[((1, 3), (4, 3), (6, 3)), SCALAR]
        )
        assert "= Loop(" in result.graph


def test_a_short_loop_is_unrolled_and_may_change_a_rank(runner):
    model = looping(
        HEAD + ") { on = Identity (go) w = Unsqueeze (v, first) }", before="m = Constant <value_int = 3> ()", trips="m"
    )
    assert "= Loop(" not in assert_matches(runner, model, [numbers(2, 3), np.array(0)]).graph


@pytest.mark.parametrize(("length", "ranges"), [(5, ()), (70, ()), (7, [((2, 1, 3), (2, 4, 3), (2, 9, 3))])])
def test_scan_backwards_along_an_inner_axis(runner, length, ranges):
    model = parse("""g (float[2, L, 3] x) => (last, y, z) <float[2, 3] zero = {0, 0, 0, 0, 0, 0}> {
        last, y, z = Scan (zero, x, x) <
            num_scan_inputs = 2, scan_input_axes = [1, -2], scan_input_directions = [0, 1],
            scan_output_axes = [2, 0], scan_output_directions = [1, 0],
            body = b (float[2, 3] s, float[2, 3] a, float[2, 3] b) => (float[2, 3] t, float[2, 3] u, float[2, 3] v) {
                m = Add (s, a) t = Tanh (m) u = Mul (t, b) v = Neg (t)
            }>
    }""")
    result = assert_matches(runner, model, [numbers(2, length, 3)], ranges=ranges)
    assert ("= Loop(" in result.graph) == (length > 5)


def test_positions_in_a_sequence_may_be_fed(runner):
    model = parse("""g (float[4] x, int64 i) => (y, z, w) <int64[2] sizes = {1, 3}> {
        parts = SplitToSequence (x) two = Constant <value_floats = [2.0]> ()
        more = SequenceInsert (parts, two, i) y = ConcatFromSequence <axis = 0> (more)
        fewer = SequenceErase (parts, i) z = ConcatFromSequence <axis = 0> (fewer)
        uneven = SplitToSequence (x, sizes) w = SequenceAt (uneven, i)
    }""")
    for position in (-2, -1, 0, 1):
        assert_matches(runner, model, [numbers(4), np.array(position)])
    assert "out of range" in runner.run(model, [numbers(4), np.array(2)]).detail


ATTEND = "t = Transpose <perm = [0, 2, 1]> (keys) s = MatMul (new, t) p = Softmax (s) mixed = MatMul (p, values)"


def with_weights(model):
    model.graph.initializer.extend(
        numpy_helper.from_array(numbers(8, 8 + i)[:, :8], name) for i, name in enumerate("kv")
    )
    return model


@pytest.mark.parametrize("resumes", [True, False])
def test_a_merged_decoder(runner, resumes):
    first = re.sub(r"\b(t|s|p|mixed|keys|values)\b", r"\g<1>1", ATTEND)
    model = parse(f"""g (float[B, L, 8] new, float[C, P, 8] old_k, float[D, Q, 8] old_v, bool[1] resumes)
        => (y, ks, vs) {{
        y, ks, vs = If (resumes) <
            then_branch = later () => (mixed, keys, values) {{
                a = MatMul (new, k) keys = Concat <axis = 1> (old_k, a)
                b = MatMul (new, v) values = Concat <axis = 1> (old_v, b) {ATTEND} }},
            else_branch = fresh () => (mixed1, keys1, values1) {{
                keys1 = MatMul (new, k) values1 = MatMul (new, v) {first} }}>
    }}""")
    cache = ((1, 0, 8), (1, 5, 8), (3, 20, 8))
    ranges = [((1, 1, 8), (1, 2, 8), (3, 9, 8)), cache, cache, ((1,),) * 3]
    for past in (0, 7):
        inputs = [numbers(2, 3, 8), numbers(2, past, 8), -numbers(2, past, 8), np.array([resumes])]
        assert_matches(runner, with_weights(copy.deepcopy(model)), inputs, ranges=ranges)


def test_a_decoder_that_loops_over_its_cache(runner):
    model = parse(f"""g (float[B, 1, 8] x, int64 n) => (y, ks, vs, all) <bool yes = {{1}}> {{
        y, ks, vs, all = Loop (n, yes, x, x, x) <
            body = b (int64 i, bool go, new, old_k, old_v) => (on, mixed, keys, values, best) {{
                a = MatMul (new, k) keys = Concat <axis = 1> (old_k, a)
                b = MatMul (new, v) values = Concat <axis = 1> (old_v, b) {ATTEND}
                best = ReduceMax (p) on = Identity (go)
            }}>
    }}""")
    assert_matches(
        runner, with_weights(model), [numbers(2, 1, 8), np.array(6)], ranges=[((1, 1, 8),) * 2 + ((3, 1, 8),), SCALAR]
    )
