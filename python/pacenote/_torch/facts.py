"""What is known of each node's value, as plain data that outlives TorchDynamo's tracing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class TensorFacts:
    shape: tuple[int, ...]  # When it was traced.
    symbols: tuple[str, ...]  # An expression for each open dimension, and "" for the others.
    dtype: torch.dtype
    device: torch.device
    order: tuple[int, ...]  # Of its dimensions in memory, the outermost first.
    storage: int
    is_written: bool  # Whether anything in the graph writes to its storage in place.
    requires_grad: bool


@dataclass
class Facts:
    value: Any  # With a TensorFacts for each tensor, and a number for each symbol.
    is_plain: bool  # Only dense real tensors and numbers, whose sizes do not depend on data.
    symbol: str = ""
    is_weight: bool = False

    @property
    def tensors(self) -> list[TensorFacts]:
        return [leaf for leaf in tree_leaves(self.value) if isinstance(leaf, TensorFacts)]

    @property
    def is_numbers(self) -> bool:
        return self.is_plain and not self.tensors


def facts_of(node: Node) -> Facts:
    return node.meta["pacenote"]


def _hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, SYMBOLIC) else size


def _symbol(size: Any) -> str:
    return str(size.node.expr) if isinstance(size, SYMBOLIC) and not size.node.expr.is_number else ""


def _is_plain(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(_hint(value), int | float)
    if type(value) is not torch._subclasses.FakeTensor or value.layout != torch.strided or value.is_nested:
        return False
    is_real = not value.is_complex() and not value.is_quantized
    return is_real and value.device.type in ("cpu", "cuda") and None not in map(_hint, value.shape)


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Size):
        return tuple(map(_hint, value))
    if not isinstance(value, torch.Tensor):
        return _hint(value)
    if not _is_plain(value):
        return None
    strides = [_hint(stride) for stride in value.stride()]
    return TensorFacts(
        shape=tuple(map(_hint, value.shape)),
        symbols=tuple(map(_symbol, value.shape)),
        dtype=value.dtype,
        device=value.device,
        order=tuple(sorted(range(value.dim()), key=lambda axis: -strides[axis])),
        storage=value.untyped_storage()._cdata,
        is_written=not value.is_inference() and value._version > 0,
        requires_grad=value.requires_grad,
    )


def record_facts(graph: GraphModule, example_inputs: Sequence[Any]) -> None:
    for node in graph.graph.nodes:
        value = node.meta.get("example_value")
        leaves = list(value) if isinstance(value, torch.Size) else tree_leaves(value)
        is_plain = all(_is_plain(leaf) for leaf in leaves if leaf is not None)
        node.meta["pacenote"] = Facts(tree_map(_describe, value), is_plain and value is not None, _symbol(value))
    for node, example in zip(graph.graph.find_nodes(op="placeholder"), example_inputs, strict=True):
        known = facts_of(node)
        is_held = isinstance(example, torch.nn.Parameter) or hasattr(example, "_dynamo_static_input_type")
        known.is_weight = is_held and isinstance(known.value, TensorFacts) and not known.value.is_written
