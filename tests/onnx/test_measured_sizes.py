"""Operators whose sizes come from data, on inputs of open size, against ONNX Runtime."""

import numpy as np
import pytest
from peer import assert_matches, model_of, normal


def lists(*most):
    """A range for each of several inputs, whose first axis is open."""
    return [[(0, *shape[1:]), (shape[0] // 2, *shape[1:]), shape] for shape in most]


def exactly(*shape):
    return [shape] * 3


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_non_zero_and_compress(runner, rows):
    model = model_of(
        """(float[N, 3] x) => (int64[2, ?] places, float[?] kept) {
            r = Relu (x) places = NonZero (r) b = Cast <to = 9> (r) flat = Reshape (b, all) kept = Compress (x, flat)
        }""",
        all=[-1],
    )
    assert_matches(runner, model, [normal(rows, 3)], ranges=lists((9, 3)))


@pytest.mark.parametrize("attributes", ["sorted = 1", "sorted = 0", "axis = 0", "axis = 0, sorted = 0"])
def test_unique(runner, attributes):
    model = model_of(
        f"""(float[N, 2] x) => (float[?] y, int64[?] firsts, int64[?] inverse, int64[?] counts) {{
            y, firsts, inverse, counts = Unique <{attributes}> (x)
        }}"""
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for rows in 1, 17:
        assert_matches(runner, model, [normal(rows, 2).round() + 5], ranges=lists((20, 2)))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("count", "most"), [(1, 5), (37, 3), (37, 2**63 - 1), (37, 0)])
def test_non_max_suppression_with_fed_settings(runner, centred, count, most):
    model = model_of(
        f"""(float[B, N, 4] boxes, float[B, 3, N] scores, int64[1] most, float[1] iou) => (int64[?, 3] y) {{
            y = NonMaxSuppression <center_point_box = {centred}> (boxes, scores, most, iou, least)
        }}""",
        least=np.float32([-0.5]),
    )
    inputs = [abs(normal(2, count, 4)), normal(2, 3, count, seed=1), np.array([most]), np.float32([0.3])]
    ranges = [[(1, 1, 4), (1, 9, 4), (3, 50, 4)], [(1, 3, 1), (1, 3, 9), (3, 3, 50)], exactly(1), exactly(1)]
    assert_matches(runner, model, inputs, ranges=ranges)


@pytest.mark.parametrize("mode", ['mode = "nearest"', 'mode = "linear"', 'mode = "cubic", antialias = 1'])
def test_resize_by_a_fed_ratio(runner, mode):
    model = model_of(
        f"""(float[1, 2, H, W] x, float[1] ratio) => (float[1, 2, ?, ?] y) {{
            scales = Concat <axis = 0> (ones, ratio, ratio) y = Resize <{mode}> (x, , scales)
        }}""",
        ones=np.float32([1, 1]),
    )
    ranges = [[(1, 2, 4, 4), (1, 2, 8, 8), (1, 2, 40, 40)], exactly(1)]
    for ratio in 0.3, 0.625, 1.7:
        assert_matches(runner, model, [normal(1, 2, 10, 17), np.float32([ratio])], ranges=ranges)


@pytest.mark.parametrize("regions", [0, 1, 5])
def test_roi_align_with_samples_that_depend_on_each_region(runner, regions):
    model = model_of(
        """(float[R, 4] boxes, int64[R] images) => (float[R, 3, 2, 2] y) {
            y = RoiAlign <output_height = 2, output_width = 2> (x, boxes, images)
        }""",
        x=normal(2, 3, 12, 12),
    )
    corners = abs(normal(regions, 2)) * 3
    boxes = np.concatenate([corners, corners + abs(normal(regions, 2, seed=1)) * 7], axis=1)
    assert_matches(runner, model, [boxes, np.arange(regions) % 2], ranges=lists((9, 4), (9,)))


def test_a_fed_shape_may_copy_infer_and_broadcast(runner):
    model = model_of(
        "(float[N] x, int64[2] shape) => (float[?, ?] y) { r = Reshape (x, shape) y = Add (r, w) }", w=normal(3, 4)
    )
    for count, shape in (12, [-1, 4]), (3, [0, 1]), (4, [1, -1]):
        assert_matches(runner, model, [normal(count), np.array(shape)], ranges=[*lists((20,)), exactly(2)])
    result = runner.run(model, [normal(12), np.array([6, 2])], [*lists((20,)), exactly(2)])
    assert result.status == "stopped" and "(Add) needs operands of one size" in result.detail


@pytest.mark.parametrize("step", [1, 3, -2])
def test_slice_between_fed_bounds(runner, step):
    model = model_of(
        "(float[N] x, int64[1] a, int64[1] b) => (float[?] y) { y = Slice (x, a, b, axes, steps) }",
        **{"axes": [0], "steps": [step]},
    )
    for count, start, end in (7, 1, 5), (7, -2, -99), (7, 99, 2), (7, -5, 2**63 - 2), (0, 0, 3):
        inputs = [normal(count), np.array([start]), np.array([end])]
        assert_matches(runner, model, inputs, ranges=[*lists((20,)), exactly(1), exactly(1)])


def test_a_k_past_its_axis_stops_the_run(runner):
    model = model_of("(float[N] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK (x, k) }")
    ranges = [*lists((20,)), exactly(1)]
    assert_matches(runner, model, [normal(7), np.array([7])], ranges=ranges)
    assert runner.run(model, [normal(7), np.array([8])], ranges).status == "stopped"


@pytest.mark.parametrize(
    ("real", "whole", "numbers"), [("f4", "i4", (1, 6)), ("f8", "i8", (11, 7)), ("f2", "i2", (10, 5))]
)
def test_bit_cast_at_run_time(runner, real, whole, numbers):
    names = {"f2": "float16", "f4": "float", "f8": "double", "i2": "int16", "i4": "int32", "i8": "int64"}
    model = model_of(
        f"""({names[real]}[N] x) => ({names[whole]}[N] bits, {names[real]}[N] y) {{
            bits = BitCast <to = {numbers[1]}> (x) y = BitCast <to = {numbers[0]}> (bits)
        }}""",
        opset=26,
    )
    limits = np.finfo(real)
    edges = [0, -0.0, 1, np.nextafter(np.array(2, real), 0, dtype=real), np.inf, -np.inf, limits.max, limits.tiny]
    x = np.array([*edges, limits.smallest_subnormal, *normal(20) * 100], real)
    bits, y = runner.run(model, [x]).outputs
    assert bits.tobytes() == x.tobytes() == y.tobytes()
