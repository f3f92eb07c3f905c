"""The faults that a compiler makes, written into an ONNX graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = tuple[int, ...]
LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


class Site:
    """A node's output, after which further nodes can be put."""

    def __init__(self, model: onnx.ModelProto, tensor: str, shapes: dict[str, Shape]) -> None:
        self.graph = model.graph
        self.position = next(i for i, node in enumerate(self.graph.node) if tensor in node.output)
        self.node = self.graph.node[self.position]
        self.tensor, self.shapes, self.shape = tensor, shapes, shapes[tensor]

    def then(self, operator: str, *constants: Any, **attributes: Any) -> None:
        """Readers of the tensor get the operator's result."""
        writer = self.graph.node[self.position]
        inputs = [f"{self.tensor}/{self.position}/{i}" for i in range(1 + len(constants))]
        writer.output[list(writer.output).index(self.tensor)] = inputs[0]
        self.graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, constants), inputs[1:]))
        self.position += 1
        self.graph.node.insert(self.position, helper.make_node(operator, inputs, [self.tensor], **attributes))


def drop_layer(site: Site, random: np.random.Generator) -> bool:
    same = [name for name in site.node.input if site.shapes.get(name) == site.shape]
    if not same or len(site.node.output) > 1 or site.node.op_type in ("Identity", "Reshape"):
        return False
    site.node.CopyFrom(helper.make_node("Identity", [same[random.integers(len(same))]], [site.tensor]))
    return True


def swap_channels(site: Site, random: np.random.Generator) -> bool:
    axis = 1 if len(site.shape) == 4 else -1
    order = np.arange(site.shape[axis])
    if len(order) < 2:
        return False
    pair = random.choice(order, 2, replace=False)
    order[pair] = pair[::-1]
    site.then("Gather", order, axis=axis)
    return True


def shift_by_one(site: Site, random: np.random.Generator) -> bool:
    axes = [axis for axis in range(len(site.shape))[-2:] if site.shape[axis] > 1]
    if not axes:
        return False
    axis = int(random.choice(axes))
    site.then("Gather", np.maximum(np.arange(site.shape[axis]) - 1, 0), axis=axis)
    return True


def zero(site: Site, _: np.random.Generator) -> bool:
    site.then("Mul", np.float32(0))
    return True


def scale(site: Site, random: np.random.Generator) -> bool:
    site.then("Mul", np.float32(random.choice([0.5, 0.8, 0.9, 1.1, 1.25, 2])))
    return True


def misread_stride(site: Site, _: np.random.Generator) -> bool:
    """Reads rows as if each had one element of padding."""
    if len(site.shape) < 2 or min(site.shape[-2:]) < 2:
        return False
    rows, columns = site.shape[-2:]
    site.then("Reshape", np.array([*site.shape[:-2], rows * columns]))
    site.then("Gather", (np.arange(rows)[:, None] * (columns + 1) + np.arange(columns)) % (rows * columns), axis=-1)
    return True


FAULTS: list[Callable[[Site, np.random.Generator], bool]] = [
    drop_layer,
    swap_channels,
    shift_by_one,
    zero,
    scale,
    misread_stride,
]


def damaged(model: onnx.ModelProto, shapes: dict[str, Shape], number: int) -> tuple[str, onnx.ModelProto]:
    """The faults take turns. Every fourth round strikes an output where it can, and the others any tensor."""
    random = np.random.default_rng(number)
    round_number, kind = divmod(number, len(FAULTS))
    written = {name for node in model.graph.node for name in node.output}
    tensors = [name for name in shapes if name in written]
    outputs = [output.name for output in model.graph.output if output.name in shapes and round_number % 4 == 0]
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in map(str, [*random.permutation(outputs), *random.permutation(tensors)]):
        if FAULTS[kind](Site(copy, tensor, shapes), random):
            return f"{FAULTS[kind].__name__} at {tensor}", copy
    raise ValueError(f"No tensor suits {FAULTS[kind].__name__}.")


def rounded_to_fp16(model: onnx.ModelProto, shapes: dict[str, Shape]) -> onnx.ModelProto:
    """No fault: each layer's weights, input and result are rounded, as in an FP16 engine."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    touched = {name for node in model.graph.node if node.op_type in LAYERS for name in (*node.input[:2], *node.output)}
    for weights in copy.graph.initializer:
        if weights.name in touched:
            halves = numpy_helper.to_array(weights).astype(np.float16)
            weights.CopyFrom(numpy_helper.from_array(halves.astype(np.float32), weights.name))
    for tensor in [name for node in model.graph.node for name in node.output if name in touched and name in shapes]:
        site = Site(copy, tensor, shapes)
        site.then("Cast", to=onnx.TensorProto.FLOAT16)
        site.then("Cast", to=onnx.TensorProto.FLOAT)
    return copy
