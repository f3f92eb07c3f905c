"""Seeded random settings of the operators with many, against ONNX Runtime."""

import random

import numpy as np
import pytest
from peer import assert_matches, one_node

SEEDS = range(40)


def floats(*shape):
    return np.random.default_rng(random.getrandbits(32)).normal(size=shape).astype("f4")


def ints(count, lowest, highest):
    return [random.randint(lowest, highest) for _ in range(count)]


def flip():
    return random.randint(0, 1)


def window(kernel, dilated=True):
    settings = {"strides": ints(len(kernel), 1, 3), "kernel_shape": kernel}
    if random.random() < 0.3:
        settings["strides"] = [min(stride, extent) for stride, extent in zip(settings["strides"], kernel)]
        return settings | {"auto_pad": random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    settings["pads"] = [random.randrange(extent) for extent in kernel * 2]
    return settings | ({"dilations": ints(len(kernel), 1, 2)} if dilated else {})


def conv():
    kernel, groups = ints(random.randint(1, 3), 1, 3), random.randint(1, 3)
    fed = [floats(2, 2 * groups, *ints(len(kernel), 5, 8))]
    weights = [floats(3 * groups, 2, *kernel), floats(3 * groups)][: 1 + flip()]
    return one_node("Conv", fed, weights, group=groups, **window(kernel)), fed


def conv_transpose():
    kernel, groups = ints(random.randint(1, 3), 1, 4), random.randint(1, 2)
    fed, settings = [floats(2, 2 * groups, *ints(len(kernel), 4, 6))], window(kernel)
    settings["output_padding"] = [random.randrange(stride) for stride in settings["strides"]]
    weights = [floats(2 * groups, 3, *kernel), floats(3 * groups)]
    return one_node("ConvTranspose", fed, weights, group=groups, **settings), fed


def max_pool():
    kernel = ints(random.randint(1, 3), 1, 3)
    fed, settings = [floats(2, 3, *ints(len(kernel), 5, 8))], window(kernel)
    ceil_mode = flip() and "pads" in settings
    return one_node("MaxPool", fed, (), 1 + flip(), 22, ceil_mode=ceil_mode, storage_order=flip(), **settings), fed


def average_pool():
    kernel = ints(random.randint(1, 3), 1, 3)
    fed, settings = [floats(2, 3, *ints(len(kernel), 5, 8))], window(kernel, dilated=False)
    ceil_mode = flip() and "pads" in settings
    return one_node("AveragePool", fed, opset=22, ceil_mode=ceil_mode, count_include_pad=flip(), **settings), fed


def resize():
    fed = [floats(1, 2, *ints(2, 3, 12))]
    settings = {
        "mode": random.choice(["nearest", "nearest", "linear", "cubic"]),
        "nearest_mode": random.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "coordinate_transformation_mode": random.choice(
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
        ),
    }
    scales = np.array([1, 1, *random.choices([0.5, 0.75, 1, 1.5, 2, 3, 4], k=2)], "f4")
    target = [None, scales] if flip() else [None, None, np.array([1, 2, *ints(2, 2, 20)])]
    return one_node("Resize", fed, target, **settings), fed


def old_resize():
    fed, (operator, opset) = [floats(1, 2, *ints(2, 4, 9))], random.choice([("Upsample", 9), ("Resize", 10)])
    scales = np.array([1, 1, *random.choices([1, 1.5, 2, 3] + [0.5, 0.75] * (opset == 10), k=2)], "f4")
    return one_node(operator, fed, [scales], opset=opset, mode=random.choice(["nearest", "linear"])), fed


def pad():
    fed, mode = [floats(2, 5, 6)], random.choice(["constant", "reflect", "edge", "wrap"])
    return one_node("Pad", fed, [np.array([0, *ints(2, -1, 2), 0, *ints(2, -1, 2)]), floats()], mode=mode), fed


def strided_slice():
    fed, bounds = [floats(4, 5, 6)], [*range(-7, 8), 2**63 - 2, -(2**63)]
    lists = [random.choices(bounds, k=2), random.choices(bounds, k=2), [-1, 0], random.choices([-2, -1, 1, 3], k=2)]
    return one_node("Slice", fed, [np.array(values) for values in lists]), fed


def constant_gather():
    fed = [floats(3, 7, 2)]
    return one_node("Gather", fed, [np.array(ints(6, -7, 6)[: random.choice([2, 4, 6])]).reshape(2, -1)], axis=1), fed


def recurrent():
    operator, gates, states = random.choice([("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
    direction = random.choice(["forward", "reverse", "bidirectional"])
    ways, fed = 1 + (direction == "bidirectional"), [floats(4, 3, 5)]
    weights = [floats(ways, gates * 2, 5), floats(ways, gates * 2, 2), floats(ways, gates * 4)]
    rest = [np.array(ints(3, 1, 4), "i4") if flip() else None, *(floats(ways, 3, 2) for _ in range(states))]
    settings = {"clip": 0.9} if flip() else {}
    if operator == "GRU":
        settings["linear_before_reset"] = flip()
    if operator == "LSTM":
        settings["input_forget"] = flip()
        rest.append(floats(ways, 6) if flip() else None)
    if operator == "LSTM" and flip():
        settings |= {"activations": ["HardSigmoid", "Softsign", "Tanh"] * ways}
        settings |= {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
    return one_node(operator, fed, weights + rest, 1 + states, direction=direction, hidden_size=2, **settings), fed


def quantized_lstm():
    fed, grid = [floats(4, 1, 5)], (2, 8)[: 1 + flip()]
    weights = [np.array(ints(2 * rows * 8, 0, 255), "u1").reshape(2, rows, 8) for rows in (5, 2)]
    grids = [part for _ in weights for part in (abs(floats(*grid)) / 100, np.full(grid, 128, "u1"))]
    constants = [*weights, floats(2, 16), None, None, None, None, *grids]
    return one_node(
        "com.microsoft::DynamicQuantizeLSTM", fed, constants, 3, direction="bidirectional", hidden_size=2
    ), fed


def einsum():
    extents = dict(zip("abcde", ints(5, 1, 4)))
    terms = ["".join(random.choices("abcde", k=random.randint(1, 3))) for _ in range(random.randint(1, 3))]
    letters = sorted(set("".join(terms)))
    output = "".join(random.sample(letters, random.randint(0, len(letters))))
    fed = [floats(2, *(extents[letter] for letter in term)) for term in terms]
    return one_node("Einsum", fed, equation=",".join("..." + term for term in terms) + "->..." + output), fed


def grid_sample():
    rank = random.randint(2, 3)
    fed = [floats(2, 3, *ints(rank, 2, 5)), floats(2, *ints(rank, 1, 4), rank)]
    mode = random.choice(["linear", "nearest", "cubic"][: 5 - rank])
    padding = random.choice(["zeros", "border", "reflection"])
    return one_node("GridSample", fed, mode=mode, padding_mode=padding, align_corners=flip()), fed


def roi_align():
    corners = floats(3, 2) * 4 + 4
    fed = [floats(2, 3, 8, 9), np.hstack([corners, corners + abs(floats(3, 2)) * 6]), np.array(ints(3, 0, 1))]
    settings = {"mode": random.choice(["avg", "max"]), "sampling_ratio": random.randint(0, 2), "spatial_scale": 0.5}
    settings["coordinate_transformation_mode"] = random.choice(["half_pixel", "output_half_pixel"])
    return one_node("RoiAlign", fed, output_height=2, output_width=3, **settings), fed


def old_softmax():
    fed = [floats(2, 3, 4)]
    return one_node(random.choice(["Softmax", "LogSoftmax", "Hardmax"]), fed, opset=11, axis=random.randint(-3, 2)), fed


def integer_products():
    """The deep ones pass 2^24, where FP32 would round."""
    depth, generator = random.choice([9, 3000]), np.random.default_rng(random.getrandbits(32))
    a, b = generator.integers(200, 256, (3, depth), "u1"), generator.integers(200, 256, (depth, 4), "u1")
    zeros = [np.array(3, "u1"), np.array(5, "u1")]
    if flip():
        return one_node("MatMulInteger", [a], [b, *zeros]), [a]
    fed = [a.reshape(1, depth, 3, 1)]
    return one_node("ConvInteger", fed, [b.reshape(4, depth, 1, 1), *zeros], pads=[1, 0, 0, 1]), fed


def fused_by_runtime():
    x, row = floats(2, 3, 32), floats(32)
    codes = np.array(ints(4 * 16, 0, 255), "u1").reshape(4, 2, 8)
    zeros = np.array(ints(4, 0, 255), "u1") if flip() else None
    operator, constants, settings = random.choice(
        [
            ("Gelu", [], {}),
            ("BiasGelu", [row], {}),
            ("FastGelu", [row], {}),
            ("QuickGelu", [], {"alpha": 1.5}),
            ("SkipLayerNormalization", [floats(2, 3, 32), row, floats(32), floats(32)], {}),
            ("SkipSimplifiedLayerNormalization", [floats(2, 3, 32), row, floats(32)], {}),
            ("FusedMatMul", [floats(3, 2, 5)], {"transA": 1, "transBatchB": 1, "alpha": 0.5}),
            ("MatMulNBits", [codes, floats(4, 2) / 8, zeros], {"K": 32, "N": 4, "bits": 4, "block_size": 16}),
            ("DynamicQuantizeMatMul", [codes.reshape(32, 2), abs(floats(2)) / 500, np.array([120, 130], "u1")], {}),
        ]
    )
    return one_node(f"com.microsoft::{operator}", [x], constants, **settings), [x]


@pytest.mark.parametrize(
    "make",
    [
        *(conv, conv_transpose, max_pool, average_pool, resize, old_resize, pad, strided_slice, constant_gather),
        *(recurrent, quantized_lstm, einsum, grid_sample, roi_align, old_softmax, integer_products, fused_by_runtime),
    ],
)
def test_random_settings(runner, make):
    for seed in SEEDS:
        random.seed(seed)
        assert_matches(runner, *make())


@pytest.mark.parametrize("channels, spread", [(64, 30), (96, 128)])
def test_a_large_integer_convolution_is_exact(runner, channels, spread):
    """Large enough for Winograd, and in the second case for its sums to pass 2^24."""
    x = np.random.default_rng(0).integers(256 - 2 * spread, 256, (1, channels, 24, 24), "u1")
    weights = np.random.default_rng(1).integers(128 - spread, 128 + spread, (32, channels, 3, 3), "u1")
    zeros = [np.array(3, "u1"), np.array(128 - spread, "u1")]
    assert_matches(runner, one_node("ConvInteger", [x], [weights, *zeros], pads=[1] * 4), [x])


def test_resize_leaves_axes_with_a_scale_of_1_in_place(runner):
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype("f4")
    modes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "round_prefer_ceil"}
    assert_matches(runner, one_node("Resize", [x], [np.float32([]), np.float32([1, 1, 2, 2])], opset=11, **modes), [x])


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_a_quantised_average_counts_what_ceil_mode_adds_as_padding(runner, pads, count_include_pad):
    x = np.random.default_rng(0).integers(100, 256, (1, 2, 6, 6), "u1")
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [pads] * 4, "count_include_pad": count_include_pad}
    grid = [np.array(0.1, "f4"), np.array(0, "u1")]
    model = one_node("com.microsoft::QLinearAveragePool", [x], grid * 2, ceil_mode=1, **window)
    assert_matches(runner, model, [x], atol=1)
