"""From a stretch of a graph to ONNX, and which of its operators are to blame when that fails."""

import operator
import re
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_arg
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

from .. import _core
from .facts import TensorFacts, facts_of
from .partition import is_unpacking, kind_of, name_of

_OPSET = 20
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial", "Dropout")


class NotExportable(Exception):
    pass


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """What nn.TransformerEncoderLayer's fused kernel computes, which the exporter does not know."""
    qkv, projection, (use_gelu, norm_first, eps) = rest[0:2], rest[2:4], rest[4:7]
    norms, up, down, (mask, mask_type) = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15], (*rest[15:], None, None)[:2]
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0

    def attend(x: Any) -> Any:
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in functional.linear(x, *qkv).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *projection)

    def feed(x: Any) -> Any:
        return functional.linear((functional.gelu if use_gelu else functional.relu)(functional.linear(x, *up)), *down)

    for block, norm in zip((attend, feed), norms):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, eps)
    return x


def _call(node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if node.op == "call_method":
        # An engine's inputs are contiguous, so what was a view in the caller's layout may not be one here.
        reshapes = node.target == "view" and not isinstance(args[-1], torch.dtype)
        is_written = any(tensor.is_written for tensor in facts_of(node).tensors)
        return getattr(args[0], "reshape" if reshapes and not is_written else node.target)(*args[1:], **kwargs)
    return (_encoder_layer if node.target is torch._transformer_encoder_layer_fwd else node.target)(*args, **kwargs)


class _Evaluator(Interpreter):
    def run_node(self, node: Node) -> Any:
        if node.op in ("call_function", "call_method"):
            return _call(node, *self.fetch_args_kwargs_from_env(node))
        return super().run_node(node)


class _Bound(torch.nn.Module):
    """A function of (inputs, weights) as a module that holds the weights."""

    def __init__(self, function: Callable[..., Any], weights: Sequence[Any]) -> None:
        super().__init__()
        self.function = function
        for number, weight in enumerate(weights):
            self.register_buffer(f"weight_{number}", weight.detach())

    def forward(self, *inputs: Any) -> Any:
        return tuple(tree_leaves(self.function(*inputs, *self._buffers.values())))


def _write_onnx(module: _Bound, inputs: dict[str, Any], open_axes: Sequence[Sequence[int]], path: Path) -> None:
    dynamic = (tuple({axis: torch.export.Dim.AUTO for axis in axes} for axes in open_axes),) if any(open_axes) else None
    try:
        with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
            warnings.simplefilter("ignore")
            examples = tuple(torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in inputs.values())
            program = torch.export.export(module.eval(), examples, dynamic_shapes=dynamic, strict=False)
            exported = torch.onnx.export(
                program, input_names=list(inputs), opset_version=_OPSET, dynamo=True, optimize=False, verbose=False
            )
    except Exception as error:  # The exporter has no error type of its own.
        raise NotExportable(str(error.__cause__ or error).strip().partition("\n")[0]) from error
    signature = exported.exported_program.graph_signature
    if signature.buffers_to_mutate or signature.user_inputs_to_mutate:
        raise NotExportable("It updates a buffer, as in training. Call eval() on the module.")
    if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in exported.model.graph):
        raise NotExportable("It draws random numbers.")
    for node in exported.model.graph:
        for value in node.outputs:
            if value.name in inputs:  # The exporter names values after their operators, as a caller might an input.
                value.name += ".value"
    exported.save(path, external_data=True)
    if lacking := _core.unsupported_operators(path):
        raise NotExportable(f"It lacks {', '.join(lacking)}.")


def export_stretch(
    stretch: GraphModule,
    inputs: dict[str, Any],
    weights: Sequence[Any],
    numbers: Sequence[Any],
    open_axes: Sequence[Sequence[int]],
    path: Path,
) -> None:
    """Raises NotExportable."""
    _write_onnx(_Bound(lambda *tensors: _Evaluator(stretch).run(*tensors, *numbers), weights), inputs, open_axes, path)


def _can_export(nodes: Sequence[Node]) -> bool:
    """Each node by itself, on inputs like those that it was traced with."""
    wanted = [tensor for node in nodes for source in node.all_input_nodes for tensor in facts_of(source).tensors]

    def evaluate(*tensors: Any) -> list[Any]:
        given = iter(tensors)
        results = []
        for node in nodes:
            values = {
                source: tree_map(
                    lambda v: next(given).clone() if isinstance(v, TensorFacts) else v, facts_of(source).value
                )
                for source in node.all_input_nodes
            }
            result = _call(node, map_arg(node.args, values.__getitem__), map_arg(node.kwargs, values.__getitem__))
            results.append(values[node.args[0]] if node.target is operator.setitem else result)
        return results

    inputs = {f"x{i}": torch.empty(t.shape, dtype=t.dtype, device=t.device) for i, t in enumerate(wanted)}
    with tempfile.TemporaryDirectory() as folder:
        try:
            _write_onnx(_Bound(evaluate, []), inputs, [], Path(folder) / "probe.onnx")
        except NotExportable:
            return False
    return True


def unexportable_kinds(stretch: GraphModule, complaint: str) -> list[str]:
    """Those that the complaint names, or else found by halving: an export takes a second however little it holds."""

    def blame(nodes: list[Node], must_fail: bool) -> list[Node]:
        if not nodes or (not must_fail and _can_export(nodes)):
            return []
        if len(nodes) == 1:
            return nodes
        first = blame(nodes[: len(nodes) // 2], False)
        return first + blame(nodes[len(nodes) // 2 :], not first)

    calls = [node for node in stretch.graph.nodes if node.op.startswith("call") and not is_unpacking(node)]
    samples = {kind_of(node): node for node in calls if not facts_of(node).is_numbers}
    named = re.findall(r"aten\.(\w+)", complaint)
    suspects = [node for node in samples.values() if any(name_of(node).endswith(name) for name in named)]
    return [kind_of(node) for node in blame(suspects, False) or blame(list(samples.values()), False)]
