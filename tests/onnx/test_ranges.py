"""Which sizes of a range a model takes, and the graph that open sizes give."""

import numpy as np
import pytest
from peer import assert_matches, model_of, normal
from runner import Runner


@pytest.fixture(scope="module")
def importer():
    child = Runner("reference")
    yield child
    child.close()


def lines(result, kind):
    return [line.removeprefix(f"{kind} ") for line in result.graph.splitlines() if line.startswith(f"{kind} ")]


def primitives(result):
    return [line.split(" = ")[1].split("(")[0].split("[")[0] for line in result.graph.splitlines() if line[0] == "%"]


def pyramid(halving):
    return model_of(
        f"""(float[N, 1, H, W] x) => (float[?, ?, ?, ?] y) {{
            a = {halving} (x) b = {halving} (a) c = {halving} (b)
            c2 = Resize (c, , twice) b1 = Add (b, c2) b2 = Resize (b1, , twice) y = Add (a, b2)
        }}""",
        twice=np.float32([1, 1, 2, 2]),
    )


ROUNDS_DOWN = "MaxPool <kernel_shape = [2, 2], strides = [2, 2]>"
ROUNDS_UP = "MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>"


@pytest.mark.parametrize("halving", [ROUNDS_DOWN, ROUNDS_UP])
def test_sides_become_multiples_and_the_typical_size_moves(importer, halving):
    sides = [(1, 1, 3, 3), (2, 1, 21, 27), (4, 1, 100, 100)]
    result = assert_matches(importer, pyramid(halving), [normal(3, 1, 16, 40)], ranges=[sides])
    assert lines(result, "input") == ["s0 in 1:2:4, 1, 8*s1 in 8:24:96, 8*s2 in 8:24:96"]
    assert lines(result, "condition") == []
    assert primitives(result) == ["Pool"] * 3 + ["Upsample", "Map"] * 2


def test_a_size_that_was_asked_for_and_fits_is_kept_though_it_is_no_multiple(importer):
    sides = [(1, 1, 8, 8), (1, 1, 23, 8), (1, 1, 96, 8)]
    result = assert_matches(importer, pyramid(ROUNDS_UP), [normal(1, 1, 39, 8)], ranges=[sides])
    assert lines(result, "input") == ["1, 1, s0 in 8:23:96, 8"]
    assert "(Add) needs operands of one size" in importer.run(pyramid(ROUNDS_UP), [normal(1, 1, 35, 8)], [sides]).detail


@pytest.mark.parametrize("sides", [(17, 18, 21), (20, 20, 20)])
def test_a_range_with_nothing_in_it_says_what_would_do(importer, sides):
    result = importer.run(pyramid(ROUNDS_UP), [], [[(1, 1, side, 8) for side in sides]])
    assert result.status == "refused"
    assert "(Add)" in result.detail and "It takes 'x' as (1, 2, ... 4096) x 1 x (8, 16, ... 4096)" in result.detail


def test_equal_dimensions_join_and_weights_fix_and_bound_others(importer):
    model = model_of(
        """(float[A, B, C] x, float[D, E] mask) => (float[?, ?, ?] y) {
            a = MatMul (x, w) shape = Shape (x) length = Gather (shape, one) places = Range (zero, length, one)
            rows = Gather (table, places) b = Add (a, rows) m = Unsqueeze (mask, last) y = Mul (b, m)
        }""",
        **{"w": normal(6, 4), "table": normal(50, 4), "zero": 0, "one": 1, "last": [-1]},
    )
    ranges = [[(1, 1, 1), (2, 64, 1), (8, 128, 64)], [(2, 1), (2, 9), (9, 100)]]
    result = assert_matches(importer, model, [normal(3, 50, 6), normal(3, 50)], ranges=ranges)
    assert lines(result, "input") == ["s0 in 2:2:8, s1 in 1:50:50, 6", "s0 in 2:2:8, s1 in 1:50:50"]
    assert lines(result, "condition") == []
    assert "Gather" not in primitives(result)


def test_a_reshape_finds_the_multiples_and_the_width(importer):
    model = model_of(
        "(float[N, L, C] x) => (float[?, ?, ?] y) { a = Reshape (x, heads) y = Reshape (a, patches) }",
        **{"heads": [0, 0, 3, 4], "patches": [0, -1, 60]},
    )
    result = assert_matches(importer, model, [normal(2, 15, 12)], ranges=[[(1, 1, 1), (1, 7, 7), (4, 99, 99)]])
    assert lines(result, "input") == ["s0 in 1:1:4, 5*s1 in 5:5:95, 12"]


def test_what_ties_several_sizes_stays_a_condition(importer):
    model = model_of(
        """(float[P] past, float[L] x, float[T] mask) => (float[?] y) {
            all = Concat <axis = 0> (past, x) y = Mul (all, mask)
        }"""
    )
    ranges = [[(0,), (5,), (20,)], [(1,), (1,), (20,)], [(1,), (30,), (40,)]]
    for past, length in (0, 20), (20, 1):
        inputs = [normal(past), normal(length), normal(past + length)]
        result = assert_matches(importer, model, inputs, ranges=ranges)
    assert lines(result, "input") == ["s0 in 0:5:20", "s1 in 1:1:20", "s2 in 1:6:40"]
    assert lines(result, "condition") == ["s2 = s0 + s1: node 'Mul_1' (Mul) needs operands of one size"]


def test_an_open_size_that_can_only_broadcast_becomes_1(importer):
    model = model_of("(float[N, 2] x) => (float[9, 2] y) { y = Add (x, w) }", w=normal(9, 2))
    assert lines(assert_matches(importer, model, [normal(1, 2)], ranges=[[(1, 2), (2, 2), (4, 2)]]), "input") == [
        "1, 2"
    ]


def test_a_size_that_an_operator_needs_as_a_number_is_fixed(importer):
    model = model_of("(float[N, A, B] x) => (float[N] y) { y = Det (x) }")
    result = assert_matches(importer, model, [normal(2, 3, 3)], ranges=[[(1, 1, 1), (1, 3, 3), (4, 9, 9)]])
    assert lines(result, "input") == ["s0 in 1:1:4, 3, 3"]


@pytest.mark.parametrize(
    ("arithmetic", "number", "folds"),
    [
        ("c = Mul (f, k) r = Floor (c)", 0.5, True),
        ("c = Div (f, k) r = Ceil (c)", 7, True),
        ("r = Mul (f, k)", 0.3, True),
        ("c = Div (f, k) d = Ceil (c) r = Mul (d, k)", 32, True),
        # In FP32, 41 * (1 / 41) is less than 1, so the fraction would be wrong.
        ("r = Mul (f, k)", 1 / 41, False),
        ("c = Mul (f, k) r = Sqrt (c)", 2, False),
    ],
)
def test_sizes_by_way_of_floats_are_exact(importer, arithmetic, number, folds):
    model = model_of(
        f"""(float[L] x) => (float[?] y) {{
            n = Shape (x) f = Cast <to = 1> (n) {arithmetic} m = Cast <to = 7> (r) y = ConstantOfShape (m)
        }}""",
        k=np.float32(number),
    )
    for length in 0, 1, 10, 30, 40, 41, 42, 49, 82, 90:
        result = assert_matches(importer, model, [normal(length)], ranges=[[(0,), (8,), (90,)]])
    assert result.status == ("compiled" if folds else "measured")


def test_one_count_is_measured_once_and_has_a_bound(importer):
    model = model_of(
        """(float[L] x) => (float[1, ?] y) {
            a = Greater (x, zero) first = NonZero (a) p = Gather (x, first)
            b = Greater (x, zero) second = NonZero (b) q = Gather (x, second) y = Mul (p, q)
        }""",
        zero=np.float32(0),
    )
    result = assert_matches(importer, model, [normal(13)], ranges=[[(0,), (8,), (90,)]])
    assert primitives(result).count("Measure") == 1
    assert lines(result, "condition") == []
    assert lines(result, "measured") == ["s1 up to s0"]


def test_a_predicted_duration_is_bounded_where_it_is_clipped(importer):
    model = model_of(
        """(float[L] x) => (int64[?] y) {
            e = Exp (x) c = Clip (e, , most) d = Ceil (c) s = ReduceSum <keepdims = 0> (d) n = Cast <to = 7> (s)
            y = Range (zero, n, one)
        }""",
        **{"most": np.float32(4), "zero": 0, "one": 1},
    )
    result = assert_matches(importer, model, [normal(13)], ranges=[[(1,), (8,), (90,)]])
    assert lines(result, "measured") == ["s1 up to 4*s0"]


@pytest.mark.parametrize(
    ("mode", "kernel", "stride", "pads"), [("UPPER", 3, 1, 0), ("UPPER", 2, 2, 0), ("UPPER", 3, 2, 1)]
)
def test_same_padding_is_a_plain_window_where_it_can_be(importer, mode, kernel, stride, pads):
    model = model_of(
        f"""(float[1, 1, L] x) => (float[1, 1, ?] y) {{
            y = Conv <auto_pad = "SAME_{mode}", strides = [{stride}]> (x, w)
        }}""",
        w=normal(1, 1, kernel),
    )
    for length in 1, 6, 7:
        result = assert_matches(importer, model, [normal(1, 1, length)], ranges=[[(1, 1, 1), (1, 1, 8), (1, 1, 90)]])
    assert primitives(result) == ["Pad"] * pads + ["Conv"]


@pytest.mark.parametrize("lengths", [(9, 9, 9), (1, 9, 90)])
def test_a_recurrent_layer_is_one_product_and_one_primitive(importer, lengths):
    model = model_of(
        """(float[L, 2, 3] x) => (float[L, 2, 2, 4] y) {
            y = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r)
        }""",
        **{"w": normal(2, 16, 3), "r": normal(2, 16, 4)},
    )
    result = assert_matches(importer, model, [normal(9, 2, 3)], ranges=[[(length, 2, 3) for length in lengths]])
    assert [name for name in primitives(result) if name in ("MatMul", "Map", "Recurrent")] == ["MatMul", "Recurrent"]


@pytest.mark.parametrize(
    "lookup",
    [
        """flat = Reshape (mask, all) scaled = Mul (rows, width) places = Add (scaled, columns)
        m = Gather (flat, places)""",
        """a = Expand (rows, shape) b = Expand (columns, shape) c = Unsqueeze (a, all) d = Unsqueeze (b, all)
        pairs = Concat <axis = -1> (c, d) m = GatherND (mask, pairs)""",
    ],
)
def test_a_mask_that_is_indexed_by_row_and_column_is_a_view(importer, lookup):
    model = model_of(
        f"""(float[A, B] x, float[C, D] mask) => (float[A, B] y) {{
            shape = Shape (x) batch = Gather (shape, zero) other = Shape (mask) width = Gather (other, one)
            r = Range (zero, batch, one) rows = Unsqueeze (r, all) columns = Range (zero, width, one)
            {lookup} y = Mul (x, m)
        }}""",
        **{"zero": 0, "one": 1, "all": [-1]},
    )
    result = assert_matches(importer, model, [normal(3, 5), normal(3, 5)], ranges=[[(1, 1), (2, 8), (4, 9)]] * 2)
    assert set(primitives(result)) == {"Reshape", "Slice", "Map"} and primitives(result).count("Map") == 1
    assert "long enough for its indices" in lines(result, "condition")[0]


def test_the_least_that_a_layer_takes_of_a_measured_size_needs_no_condition(importer):
    model = model_of(
        """(float[1, 1, L] x, bool[L] keep) => (float[1, 1, ?] y) {
            kept = Compress <axis = 2> (x, keep) y = Conv (kept, w)
        }""",
        w=normal(1, 1, 3),
    )
    ranges = [[(1, 1, 9)] * 3, [(9,)] * 3]
    assert lines(assert_matches(importer, model, [normal(1, 1, 9), np.arange(9) < 3], ranges=ranges), "condition") == []
    assert importer.run(model, [normal(1, 1, 9), np.arange(9) < 2], ranges).status == "stopped"
