"""A detector's ONNX file of fixed shapes as a PyTorch module, so that the peer runs the same weights."""

import operator
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import fx, nn
from torch.nn import functional

ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Mod": operator.mod}


def simplified(path: Path) -> Any:
    """With constants folded and every shape stated."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{folder}/folded.onnx"
        onnxruntime.InferenceSession(path, options)
        return onnx.shape_inference.infer_shapes(onnx.load(options.optimized_model_filepath)).graph


class Translation:
    """Traces the graph node by node into `module`, whose floats are of the type `real`."""

    def __init__(self, path: Path, real: Any) -> None:
        source = simplified(path)
        self.real = real
        self.weights, self.graph = nn.Module(), fx.Graph()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
        self.shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*source.input, *source.value_info, *source.output)
        }
        (image,) = (value.name for value in source.input if value.name not in self.constants)
        self.input_shape = self.shapes[image]
        self.values = {image: fx.Proxy(self.graph.placeholder("image"), self.tracer)}
        self.gates = {node.output[0]: node.input[0] for node in source.node if node.op_type == "Sigmoid"}
        for node in source.node:
            self.translate(node)
        self.graph.output([self.values[value.name].node for value in source.output])
        self.module = fx.GraphModule(self.weights, self.graph)
        self.graph.eliminate_dead_code()
        self.module.recompile()

    def value(self, name: str) -> Any:
        if name not in self.values:
            tensor = torch.tensor(self.constants[name])
            if tensor.numel() == 1 and not tensor.is_floating_point():
                return tensor.item()
            member = f"weights{len(self.values)}"
            typed = tensor.to(self.real) if tensor.is_floating_point() else tensor
            self.weights.register_parameter(member, nn.Parameter(typed, requires_grad=False))
            self.values[name] = fx.Proxy(self.graph.get_attr(member), self.tracer)
        return self.values[name]

    def translate(self, node: Any) -> None:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        results = self.rule(node, attributes)(self.value(node.input[0]))
        for index, name in enumerate(node.output):
            self.values[name] = results[index] if node.op_type in ("Split", "TopK") else results

    def rule(self, node: Any, attributes: dict[str, Any]) -> Callable[[Any], Any]:
        """What the node makes of its first input."""
        shape, axis = self.shapes.get(node.output[0], []), attributes.get("axis", 0)
        stride, padding = attributes.get("strides", 1), attributes.get("pads", [0, 0])[:2]

        def operand(index: int) -> Any:
            return self.value(node.input[index]) if index < len(node.input) else None

        def numbers(index: int, default: Any = None) -> Any:
            return self.constants[node.input[index]].tolist() if index < len(node.input) else default

        def sliced(x: Any) -> Any:
            count = len(numbers(1))
            cuts = zip(numbers(1), numbers(2), numbers(4, [1] * count), strict=True)
            for along, (start, end, step) in zip(numbers(3, range(count)), cuts, strict=True):
                x = x[(slice(None),) * (along % len(shape)) + (slice(start, min(end, 2**31), step),)]
            return x

        def space_to_depth(x: Any) -> Any:
            side = attributes["blocksize"]
            return x.reshape(shape[0], -1, shape[2], side, shape[3], side).permute(0, 3, 5, 1, 2, 4).reshape(shape)

        def divided(x: Any) -> Any:
            is_whole = node.input[1] in self.constants and self.constants[node.input[1]].dtype.kind == "i"
            return torch.div(x, operand(1), rounding_mode="trunc" if is_whole else None)

        if node.op_type == "Mul" and self.gates.get(node.input[1]) == node.input[0]:
            return functional.silu
        if node.op_type in ARITHMETIC:
            return lambda x: ARITHMETIC[node.op_type](x, operand(1))
        if node.op_type in ("Reshape", "Flatten", "Unsqueeze", "Squeeze"):
            return lambda x: x.reshape(shape)
        dilation, groups = attributes.get("dilations", 1), attributes.get("group", 1)
        rules: dict[str, Callable[[Any], Any]] = {
            "Cast": lambda x: x.to(torch.int64 if attributes["to"] == TensorProto.INT64 else self.real),
            "Concat": lambda _: torch.cat([self.value(name) for name in node.input], axis),
            "Conv": lambda x: functional.conv2d(x, operand(1), operand(2), stride, padding, dilation, groups),
            "Div": divided,
            "Expand": lambda x: x.expand(shape),
            "Gather": lambda x: x[(slice(None),) * axis + (operand(1),)],
            "GatherElements": lambda x: torch.gather(x, axis, operand(1)),
            "MatMul": lambda x: x @ operand(1),
            "MaxPool": lambda x: functional.max_pool2d(x, attributes["kernel_shape"], stride, padding),
            "ReduceMax": lambda x: x.amax(numbers(1, attributes.get("axes"))).reshape(shape),
            "Resize": lambda x: functional.interpolate(x, shape[2:], mode=attributes["mode"].decode()),
            "Sigmoid": torch.sigmoid,
            "Slice": sliced,
            "Softmax": lambda x: torch.softmax(x, attributes.get("axis", -1)),
            "SpaceToDepth": space_to_depth,
            "Split": lambda x: torch.split(x, [self.shapes[name][axis] for name in node.output], axis),
            "Tile": lambda x: x.repeat(numbers(1)),
            "TopK": lambda x: torch.topk(x, numbers(1)[0], attributes.get("axis", -1)),
            "Transpose": lambda x: x.permute(attributes["perm"]),
        }
        if node.op_type not in rules:
            raise SystemExit(f"The peer has no rule for {node.op_type}.")
        return rules[node.op_type]
