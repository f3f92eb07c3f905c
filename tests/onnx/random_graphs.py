"""Seeded random models with open sizes. Each layer takes every size that its family is run at."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1
# 1, primes, and both sides of the edges of tiles and vectors.
EDGES = (1, 2, 3, 5, 7, 8, 13, 15, 16, 17, 31, 32, 33, 37)


class Builder:
    """`x` is the latest value. It has `channels` channels."""

    def __init__(self, seed: int, channels: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.x, self.channels = "x", channels

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape: int) -> np.ndarray:
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape) / max(shape))).astype("f4") / 2

    def name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, "f4" if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(operator, [self.name_of(one) for one in inputs], outputs, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def size(self, axis: int) -> str:
        """As a list of one."""
        return self("Gather", self("Shape", self.x), [axis])

    def joined(self, *parts: Any) -> str:
        return self("Concat", *parts, axis=0)

    def real(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.FLOAT)

    def whole(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.INT64)

    def positions(self, axis: int) -> str:
        return self("Range", 0, self("Gather", self("Shape", self.x), axis), 1)


Layer = Callable[[Builder], str]

# Layers over pictures [N, C, H, W].


def window_of(b: Builder, kernel: int) -> dict[str, Any]:
    padding = b.pick({"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"pads": [kernel // 2] * 4})
    return {"kernel_shape": [kernel] * 2, "strides": [b.pick(1, 2), b.pick(1, min(kernel, 3))], **padding}


def convolution(b: Builder) -> str:
    kernel, before, b.channels = b.pick(2, 3, 5), b.channels, b.pick(3, 4, 8, 16)
    weights = b.weights(b.channels, before, kernel, kernel)
    return b("Tanh", b("Conv", b.x, weights, b.weights(b.channels), **window_of(b, kernel)))


def transposed_convolution(b: Builder) -> str:
    before, b.channels = b.channels, b.pick(4, 8)
    return b("ConvTranspose", b.x, b.weights(before, b.channels, 3, 3), strides=[2, 1], pads=[1, 1, b.pick(0, 1), 1])


def pool(b: Builder) -> str:
    window = window_of(b, b.pick(2, 3))
    rounding = {"ceil_mode": b.pick(0, 1)} if "pads" in window else {}
    if b.pick(True, False):
        return b("MaxPool", b.x, **window, **rounding)
    return b("AveragePool", b.x, count_include_pad=b.pick(0, 1), **window, **rounding)


def resize_modes(b: Builder) -> dict[str, Any]:
    return {
        "mode": b.pick("nearest", "nearest", "linear", "cubic"),
        "nearest_mode": b.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": b.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    }


def resize_by_scale(b: Builder) -> str:
    return b("Resize", b.x, "", np.float32([1, 1, 2, b.pick(1, 2, 2.3, 3)]), **resize_modes(b))


def resize_by_floats(b: Builder) -> str:
    """As exporters write int(h * 0.7) + 1."""
    sides = b.real(b("Shape", b.x, start=2))
    scaled = b(*b.pick(("Mul", sides, 0.7), ("Mul", sides, 1.5), ("Div", sides, 3.0), ("Div", sides, 0.6)))
    sizes = b.joined(b("Shape", b.x, end=2), b("Add", b.whole(b(b.pick("Floor", "Ceil", "Identity"), scaled)), 1))
    return b("Resize", b.x, "", "", sizes, **resize_modes(b))


def pyramid(b: Builder) -> str:
    small = b("MaxPool", b.x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return b("Add", b.x, b("Resize", small, "", "", b("Shape", b.x), **resize_modes(b)))


def border(b: Builder) -> str:
    mode = b.pick("constant", "edge", "reflect")
    x = b("Pad", b.x, [0, 0, 1, 1, 0, 0, 1, 1], 0.5) if mode == "reflect" else b.x
    return b("Pad", x, [0, 0, b.pick(0, 2), 1, 0, 0, 1, b.pick(0, 2)], mode=mode)


def windows(b: Builder) -> str:
    """Pads to whole windows, works within each, and crops, as Swin does."""
    side, sides = b.pick(2, 4, 7), b("Shape", b.x, start=2)
    extra = b("Mod", b("Sub", side, b("Mod", sides, side)), side)
    padded = b("Pad", b.x, b.joined([0] * 6, extra))
    rows, columns = b.several(2, "Split", b("Div", b("Shape", padded, start=2), side), num_outputs=2)
    cut = b("Reshape", padded, b.joined([0, 0], rows, [side], columns, [side]))
    mixed = b("Sub", cut, b("ReduceMean", cut, [3, 5]))
    return b("Slice", b("Reshape", mixed, b("Shape", padded)), [0, 0], sides, [2, 3])


def coordinates(b: Builder) -> str:
    across = b("Div", b("Add", b.real(b.positions(3)), 0.5), b.real(b.size(3)))
    return b("Add", b.x, b("Mul", across, b("Unsqueeze", b("Sin", b.real(b.positions(2))), [1])))


def warp(b: Builder) -> str:
    grid = b("Transpose", b("Sin", b("Slice", b.x, [0], [2], [1])), perm=[0, 2, 3, 1])
    return b("GridSample", b.x, grid, padding_mode=b.pick("zeros", "border"), align_corners=b.pick(0, 1))


def squeeze_and_excite(b: Builder) -> str:
    return b("Mul", b.x, b("Sigmoid", b("ReduceMean", b.x, [2, 3])))


def strided_crop(b: Builder) -> str:
    start, end, step = b.pick((0, END, 2), (-3, END, 1), (-1, -END, -1), (0, 9, 3), (20, -END, -2))
    return b("Slice", b.x, [start], [end], [b.pick(2, 3)], [step])


def pixel_shuffle(b: Builder) -> str:
    before, b.channels = b.channels, 3
    return b("DepthToSpace", b("Conv", b.x, b.weights(12, before, 1, 1)), blocksize=2, mode=b.pick("DCR", "CRD"))


# Layers over sequences [N, L, C].


def linear(b: Builder) -> str:
    before, b.channels = b.channels, b.pick(8, 16, 24)
    return b("Tanh", b("Add", b("MatMul", b.x, b.weights(before, b.channels)), b.weights(b.channels)))


def layer_norm(b: Builder) -> str:
    return b("LayerNormalization", b.x, b.weights(b.channels), epsilon=0.1)


def attention(b: Builder) -> str:
    by_head = b.joined(b("Shape", b.x, end=2), [2, b.channels // 2])
    q, k, v = (
        b("Transpose", b("Reshape", b("MatMul", b.x, b.weights(b.channels, b.channels)), by_head), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = b("Div", b("MatMul", q, k), 3.0)
    if b.pick(True, False):
        hidden = b("ConstantOfShape", b.joined(b.size(1), b.size(1)), value=numpy_helper.from_array(np.float32([-1e4])))
        scores = b("Add", scores, b("Trilu", hidden, 1))
    mixed = b("Transpose", b("MatMul", b("Softmax", scores), v), perm=[0, 2, 1, 3])
    return b("Add", b.x, b("Reshape", mixed, [0, 0, b.channels]))


def position_table(b: Builder) -> str:
    places = b("Mod", b.positions(1), 16) if b.pick(True, False) else b.positions(1)
    return b("Add", b.x, b("Gather", b.weights(4096, b.channels), places))


def recurrent(b: Builder) -> str:
    operator, gates, options = b.pick(
        ("LSTM", 4, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("GRU", 3, {}),
        ("RNN", 1, {}),
        ("LSTM", 4, {"clip": 1.0}),
    )
    way = b.pick("forward", "reverse", "bidirectional")
    ways = 2 if way == "bidirectional" else 1
    stored = b.weights(ways, 8 * gates, b.channels), b.weights(ways, 8 * gates, 8), b.weights(ways, 16 * gates)
    y = b(operator, b("Transpose", b.x, perm=[1, 0, 2]), *stored, hidden_size=8, direction=way, **options)
    b.channels = 8 * ways
    return b("Reshape", b("Transpose", y, perm=[2, 0, 1, 3]), [0, 0, b.channels])


def einsum(b: Builder) -> str:
    return b("Tanh", b("Einsum", b("Einsum", b.x, b.x, equation="bic,bjc->bij"), b.x, equation="bij,bjc->bic"))


# Layers over sequences that may be empty.


def part(b: Builder) -> str:
    half = b("Div", b.size(1), 2)
    start, end, step = b.pick(([1], [END], 1), ([0], [-1], 1), (half, [END], 1), ([0], half, 1), ([-1], [-END], -2))
    return b("Slice", b.x, start, end, [1], [step])


def rolled(b: Builder) -> str:
    return b("Concat", b("Slice", b.x, [-2], [END], [1]), b("Slice", b.x, [0], [-2], [1]), axis=1)


def tiled(b: Builder) -> str:
    return b("Tile", b.x, [1, 2, 1])


def with_first_token(b: Builder) -> str:
    wanted = b.joined(b.size(0), [-1, -1])
    shape = b("Where", b("Equal", wanted, -1), 1, wanted)
    return b("Concat", b("Expand", b.weights(1, 1, b.channels), shape), b.x, axis=1)


def running_sum(b: Builder) -> str:
    return b("Sin", b("CumSum", b.x, 1, reverse=b.pick(0, 1), exclusive=b.pick(0, 1)))


def kept_by_data(b: Builder) -> str:
    """The choice reads the model's input, so no rounding can change it."""
    flags = b("Greater", b("Slice", b("Reshape", "x", [-1]), [0], b.size(1)), 0.0)
    if b.pick(True, False):
        return b("Compress", b.x, flags, axis=1)
    return b("Gather", b.x, b("Squeeze", b("NonZero", flags), [0]), axis=1)


def largest(b: Builder) -> str:
    return b.several(2, "TopK", b.x, b("Min", b.size(1), [5]), axis=1)[0]


@dataclass(frozen=True)
class Family:
    layers: tuple[Layer, ...]
    least: tuple[int, ...]
    most: tuple[int, ...]
    channel_axis: int


FAMILIES = {
    "pictures": Family(
        (convolution, convolution, transposed_convolution, pool, pool, resize_by_scale, resize_by_floats, pyramid)
        + (border, windows, coordinates, warp, squeeze_and_excite, strided_crop, pixel_shuffle),
        (1, 4, 1, 1),
        (3, 4, 37, 37),
        1,
    ),
    "sequences": Family(
        (linear, layer_norm, attention, attention, position_table, recurrent, recurrent, einsum, rolled, largest),
        (1, 1, 8),
        (5, 65, 8),
        2,
    ),
    "lists": Family(
        (linear, position_table, part, part, rolled, tiled, with_first_token, running_sum, kept_by_data),
        (0, 0, 8),
        (5, 65, 8),
        2,
    ),
}


@dataclass
class Case:
    model: onnx.ModelProto
    family: Family
    seed: int

    @property
    def range(self) -> tuple[tuple[int, ...], ...]:
        least, most = self.family.least, self.family.most
        return least, tuple((a + b) // 2 for a, b in zip(least, most)), most

    def inputs(self, count: int) -> Iterator[np.ndarray]:
        """The least and the greatest shape, and then random ones from EDGES."""
        random = np.random.default_rng(self.seed)
        least, most = self.family.least, self.family.most
        choices = [[n for n in (0, *EDGES, 63, 64, 65) if a <= n <= b] or [a] for a, b in zip(least, most)]
        for shape in [least, most] + [[random.choice(sizes) for sizes in choices] for _ in range(count - 2)]:
            yield random.normal(size=shape).astype("f4")


def random_case(family_name: str, seed: int, depth: int = 4) -> Case:
    family = FAMILIES[family_name]
    builder = Builder(seed, family.least[family.channel_axis])
    for _ in range(depth):
        builder.x = builder.pick(*family.layers)(builder)
    declared = [a if a == b else f"d{axis}" for axis, (a, b) in enumerate(zip(family.least, family.most))]
    ports = [helper.make_tensor_value_info("x", TensorProto.FLOAT, declared)], [onnx.ValueInfoProto(name=builder.x)]
    graph = helper.make_graph(builder.nodes, "g", *ports, builder.constants)
    return Case(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), family, seed)
