"""Cuts a graph into stretches of consecutive nodes that Pacenote can take, and what stays in PyTorch.

Nothing that computes a tensor's values is moved, so writes in place keep their order. Sizes are worked out again
wherever they are needed.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import torch
from torch.fx import Graph, GraphModule, Node

from .facts import TensorFacts, facts_of

_SIZE_QUERIES = {"size", "numel", "dim", "sym_size", "getattr"}
# These see or change how a tensor lies in memory, which an engine does not reproduce.
_LAYOUT_OPERATORS = {"as_strided", "as_strided_", "set_", "resize_", "resize_as_", "stride", "storage_offset"}
_LAYOUT_OPERATORS |= {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_"}
_VIEWS = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand"}
_VIEWS |= {"getitem", "select", "narrow", "chunk", "split", "unbind", "contiguous", "detach"}
_PRODUCT_WORDS = ("conv", "linear", "matmul", "mm", "einsum", "attention", "transformer")
_OWN_PACKAGES = {"torch", "_operator", "operator", "math", "builtins"}

GRADIENTS = "What needs gradients stays there: for inference, call it under torch.no_grad()."


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default")


def kind_of(node: Node) -> str:
    """Nodes of one kind are all supported, or none is."""
    modes = [value for value in (*node.args, *node.kwargs.values()) if isinstance(value, str | bool)]
    types = [tensor.dtype for source in node.all_input_nodes for tensor in facts_of(source).tensors]
    return f"{name_of(node)} {modes} {types}"


def cannot_take(nodes: Iterable[Node]) -> str:
    return f"It cannot take {', '.join(sorted({name_of(node) for node in nodes}))}."


def is_unpacking(node: Node) -> bool:
    return node.target is operator.getitem and isinstance(facts_of(node.args[0]).value, tuple | list)


def _is_size(node: Node) -> bool:
    if node.op not in ("call_function", "call_method") or not facts_of(node).is_numbers:
        return False
    return name_of(node) in _SIZE_QUERIES or all(facts_of(source).is_numbers for source in node.all_input_nodes)


def _is_given(node: Node) -> bool:
    """Known before any work is done. TorchDynamo passes a float that varies as a tensor, and reads it with item()."""
    if name_of(node) == "item" and node.args[0].op == "placeholder":
        return not any(tensor.is_written for tensor in facts_of(node.args[0]).tensors)
    return node.op in ("placeholder", "get_attr")


def _is_standard(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target).startswith("aten.")
    package = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    return node.op == "call_method" or (node.op == "call_function" and package in _OWN_PACKAGES)


def _storages(node: Node) -> list[TensorFacts]:
    """The tensors that the node makes, views or writes to."""
    return facts_of(node.args[0] if node.target is operator.setitem else node).tensors


def _can_take(node: Node) -> bool:
    involved = [facts_of(source) for source in node.all_input_nodes]
    involved += [] if node.target is operator.setitem else [facts_of(node)]
    devices = {tensor.device for known in involved for tensor in known.tensors}
    return _is_standard(node) and bool(_storages(node)) and len(devices) == 1 and all(k.is_plain for k in involved)


def _returned_views(graph: Graph) -> set[Node]:
    """The caller may write through a result that shares memory with an input, or with an earlier result."""
    returned = set(graph.output_node().all_input_nodes)
    held: set[int] = set()
    views = set()
    for node in graph.nodes:
        if node.op == "placeholder" or node in returned:
            storages = {tensor.storage for tensor in facts_of(node).tensors}
            if storages & held:
                views.add(node)
            held |= storages
    return views


def _stretches(work: list[Node], left: set[Node]) -> list[list[Node]]:
    left |= {node.args[0] for node in left if is_unpacking(node)}
    stretches: list[list[Node]] = [[]]
    for node in work:
        if node in left or (is_unpacking(node) and node.args[0] in left):
            left.add(node)
            stretches.append([])
        elif stretches[-1] and _storages(stretches[-1][-1])[0].device != _storages(node)[0].device:
            stretches.append([node])
        else:
            stretches[-1].append(node)
    return [stretch for stretch in stretches if stretch]


def _stretches_that_keep_writes(graph: Graph, work: list[Node], left: set[Node]) -> list[list[Node]]:
    """An engine copies its inputs and outputs, so memory that is written in place cannot cross its edge."""
    sharers: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for tensor in _storages(node):
            if tensor.is_written:
                sharers[tensor.storage].append(node)
    while True:
        stretches = _stretches(work, left)
        home = {node: number for number, stretch in enumerate(stretches) for node in stretch}
        strays = set()
        for maker, *others in sharers.values():
            # Once its writes are over, it may be read and viewed anywhere.
            writers = [node for node in others if name_of(node) not in _VIEWS]
            if maker not in home or any(home.get(node) != home[maker] for node in writers):
                strays |= home.keys() & others
        if not strays:
            return stretches
        left |= strays


def find_stretches(graph: Graph, refused_kinds: Collection[str]) -> tuple[list[list[Node]], list[str]]:
    """Also gives the reasons for what is left."""
    returned_views = _returned_views(graph)
    for node in sorted(returned_views):
        if name_of(node) in _VIEWS and len(node.users) == 1 and not is_unpacking(node):
            graph.output_node().prepend(node)  # There it cuts no stretch in two.
    work = [node for node in graph.nodes if node.op != "output" and not _is_given(node) and not _is_size(node)]
    if layout := [node for node in work if name_of(node) in _LAYOUT_OPERATORS]:
        return [], [cannot_take(layout)]
    learning = {node for node in work if any(tensor.requires_grad for tensor in _storages(node))}
    # Under no_grad, a view of a weight still says that it needs a gradient.
    weights = {tensor.storage for node in graph.find_nodes(op="placeholder") for tensor in facts_of(node).tensors}
    if all(_storages(node)[0].storage in weights for node in learning):
        learning = set()
    unknown = {node for node in work if not _can_take(node) or kind_of(node) in refused_kinds}
    left = learning | unknown | returned_views.intersection(work)
    stretches = _stretches_that_keep_writes(graph, work, left)
    unknown |= {node for node in left if node.target is operator.setitem or name_of(node).endswith("_")}
    unknown |= {node for node in left if node.target in (operator.iadd, operator.isub, operator.imul)}
    if learning or any(_storages(node) for node in unknown) or len(stretches) > 1:
        # Between other work, a stretch without a product gains too little to pay for its engine.
        stretches = [nodes for nodes in stretches if any(w in name_of(n) for n in nodes for w in _PRODUCT_WORDS)]
    named = [node for node in unknown - learning if _storages(node) and not is_unpacking(node)]
    return stretches, [GRADIENTS] * bool(learning) + [cannot_take(named)] * bool(named)


def _sources(node: Node) -> list[Node]:
    """What it reads, looking through sizes."""
    return [root for source in node.all_input_nodes for root in (_sources(source) if _is_size(source) else [source])]


def _copy(node: Node, into: Graph, copies: dict[Node, Node]) -> Node:
    if node not in copies:
        copies[node] = into.node_copy(node, lambda source: _copy(source, into, copies))
    return copies[node]


def _extract(graph: Graph, stretch: list[Node]) -> tuple[GraphModule, list[Node], list[Node]]:
    """The stretch as a module of its own, with the nodes that are its inputs and outputs."""
    members = set(stretch)
    read = dict.fromkeys(source for node in stretch for source in _sources(node) if source not in members)
    read_later = {
        source for node in graph.nodes if node not in members and not _is_size(node) for source in _sources(node)
    }
    inner = Graph()
    copies: dict[Node, Node] = {}

    # An open size is best read from a tensor: as a number, it would be fixed in the engine.
    tensors = [
        node for node in (*read, *graph.find_nodes(op="placeholder")) if isinstance(facts_of(node).value, TensorFacts)
    ]
    axes = {s: (node, axis) for node in reversed(tensors) for axis, s in enumerate(facts_of(node).value.symbols) if s}
    sizes = {node: axes[facts_of(node).symbol] for node in read if facts_of(node).symbol in axes}
    inputs = list(dict.fromkeys(sizes[node][0] if node in sizes else node for node in read))
    inputs.sort(key=lambda node: (facts_of(node).is_numbers, facts_of(node).is_weight, node))
    for node in inputs:
        copies[node] = inner.placeholder(node.name)
        copies[node].meta["pacenote"] = facts_of(node)
    for node, (tensor, axis) in sizes.items():
        copies[node] = inner.call_method("size", (copies[tensor], axis))
        copies[node].meta["pacenote"] = facts_of(node)
    for node in stretch:
        _copy(node, inner, copies)
    outputs = [node for node in stretch if node in read_later]
    inner.output(tuple(copies[node] for node in outputs)).meta["pacenote"] = facts_of(graph.output_node())
    return GraphModule(torch.nn.Module(), inner), inputs, outputs


def replace_stretches(
    module: GraphModule, stretches: list[list[Node]], replacement: Callable[[GraphModule], Callable[..., object]]
) -> Callable[..., object]:
    """The module's function, with a call of a replacement in the place of each stretch."""
    attributes = [node.target for node in module.graph.nodes if node.op in ("get_attr", "call_module")]
    held = {name: operator.attrgetter(name)(module) for name in attributes}
    outer = Graph()
    copies: dict[Node, Node] = {}
    ends = {stretch[-1]: stretch for stretch in stretches}
    taken = {node for stretch in stretches for node in stretch}
    for node in module.graph.nodes:
        if node in ends:
            inner, inputs, outputs = _extract(module.graph, ends[node])
            name = f"stretch_ending_at_{node.name}"
            held[name] = replacement(inner)
            results = outer.call_method("__call__", (outer.get_attr(name), *(copies[source] for source in inputs)))
            for position, output in enumerate(outputs):
                copies[output] = outer.call_function(operator.getitem, (results, position))
        elif node not in taken and not _is_size(node):
            _copy(node, outer, copies)
    return GraphModule(held, outer).forward
