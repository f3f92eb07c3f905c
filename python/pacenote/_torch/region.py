"""A stretch of a graph, as the graph calls it."""

import contextlib
import json
import operator
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from .. import _core
from .._engine import Engine
from .engines import Engines, content_hash, default_options
from .exporting import NotExportable, export_stretch, unexportable_kinds
from .facts import TensorFacts, facts_of
from .partition import find_stretches, replace_stretches
from .settings import Settings

MOST_REBUILDS = 8

_building = threading.RLock()  # The exporter is not safe in threads.
_version_of = operator.attrgetter("_version")


def accelerate(
    settings: Settings, graph: GraphModule, refused_kinds: Collection[str] = ()
) -> tuple[Callable[..., Any], list[str]]:
    """The graph's function with a Region for each stretch, and the reasons for what stays in PyTorch."""
    stretches, reasons = find_stretches(graph.graph, refused_kinds)
    return replace_stretches(graph, stretches, lambda stretch: Region(settings, stretch)), reasons


def _state_of(weights: Sequence[Any]) -> list[int]:
    """Changes when a weight is written to or replaced."""
    addresses = list(map(torch.Tensor.data_ptr, weights))
    try:
        return addresses + list(map(_version_of, weights))
    except RuntimeError:  # Tensors made in inference mode count no writes.
        return addresses + [weight._version for weight in weights if not weight.is_inference()]


def _as_traced(output: Any, traced: TensorFacts) -> Any:
    """In the type and layout that later views count on."""
    inverse = sorted(range(len(traced.order)), key=traced.order.__getitem__)
    return output.to(traced.dtype).permute(traced.order).contiguous().permute(inverse)


@dataclass
class _Constants:
    """What engines were built with."""

    state: list[int]
    held: list[Any]  # The weights' memory, so that no other tensor gets their addresses.
    engines: Engines
    by_shapes: dict[Any, Engine | None] = field(default_factory=dict)


class Region:
    """Takes the stretch's inputs, then its weights, then its numbers. The last two are constants of an engine.

    Modules of one class share a graph, so a region may be called with several sets of weights.
    """

    def __init__(self, settings: Settings, stretch: GraphModule) -> None:
        self._settings = settings
        self._stretch = stretch
        given = stretch.graph.find_nodes(op="placeholder")
        fed = [node for node in given if not facts_of(node).is_weight and not facts_of(node).is_numbers]
        self._inputs = {settings.input_name(node.name): facts_of(node).value for node in fed}
        self._first_weight = len(fed)
        self._first_number = sum(not facts_of(node).is_numbers for node in given)
        self._outputs = [facts_of(node).value for node in stretch.graph.output_node().args[0]]
        self._by_weights: dict[tuple[int, ...], dict[tuple[Any, ...], _Constants]] = {}
        self._rebuilds = 0
        can_run = all(isinstance(value, TensorFacts) for value in (*self._inputs.values(), *self._outputs))
        can_run = can_run and len(self._inputs) == len(fed) > 0 and len(self._outputs) > 0
        self._instead: Callable[..., Any] | None = None if can_run else stretch.forward
        self._irregular = [
            position
            for position, traced in enumerate(self._outputs if can_run else ())
            if traced.dtype == torch.bfloat16 or traced.order != tuple(sorted(traced.order))
        ]

    def __call__(self, *arguments: Any) -> Any:
        if self._instead is not None:
            return self._instead(*arguments)
        inputs, weights = arguments[: self._first_weight], arguments[self._first_weight : self._first_number]
        known = self._by_weights.get(tuple(map(id, weights)), {}).get(arguments[self._first_number :])
        shapes = tuple([tensor.shape for tensor in inputs])
        if known is None or shapes not in known.by_shapes or known.state != _state_of(weights):
            with _building:
                return self._first_call(arguments, shapes)
        if (engine := known.by_shapes[shapes]) is not None:
            with contextlib.suppress(_core.Error):  # The input is bad, and PyTorch raises what its callers expect.
                return self._finish(engine(*inputs))
        return self._stretch.forward(*arguments)

    def _finish(self, outputs: Any) -> Any:
        finished = list(outputs) if isinstance(outputs, tuple) else [outputs]
        for position in self._irregular:
            finished[position] = _as_traced(finished[position], self._outputs[position])
        return finished

    def _first_call(self, arguments: tuple[Any, ...], shapes: Any) -> Any:
        inputs = dict(zip(self._inputs, arguments))
        weights, numbers = arguments[self._first_weight : self._first_number], arguments[self._first_number :]
        if refused := self._read_refused_kinds():
            return self._split(refused)(*arguments)
        if self._settings.is_recording:
            self._samples(weights).append({name: tensor.detach().cpu().clone() for name, tensor in inputs.items()})
            return self._stretch.forward(*arguments)
        known = self._constants(weights, numbers)
        if known is None:
            return self._give_up("Weights or numbers that keep changing cannot be built into an engine.")(*arguments)
        try:
            known.by_shapes[shapes], outputs = known.engines.run_new_shapes(inputs)
            return self._finish(outputs)
        except NotExportable as error:
            refused = unexportable_kinds(self._stretch, str(error))
            with contextlib.suppress(_core.Error, OSError):
                self._refused_kinds_file().write_text(json.dumps(refused))
            return (self._split(refused) if refused else self._give_up(str(error)))(*arguments)
        except _core.Error as error:
            results = self._stretch.forward(*arguments)  # If the input is bad, this raises and nothing is remembered.
            known.by_shapes[shapes] = None
            self._settings.reasons.append(str(error))
            return results

    def _split(self, refused_kinds: list[str]) -> Callable[..., Any]:
        self._instead, reasons = accelerate(self._settings, self._stretch, refused_kinds)
        self._settings.reasons += reasons
        return self._instead

    def _give_up(self, reason: str) -> Callable[..., Any]:
        self._by_weights.clear()
        self._settings.reasons.append(reason)
        self._instead = self._stretch.forward
        return self._instead

    def _description(self) -> str:
        """All that decides the ONNX model, but for its constants."""
        tensors = [tensor for node in self._stretch.graph.nodes for tensor in facts_of(node).tensors]
        sizes = [(t.dtype, [symbol or size for symbol, size in zip(t.symbols, t.shape)]) for t in tensors]
        return repr((torch.__version__, self._stretch.code, list(self._inputs), sizes))

    def _refused_kinds_file(self) -> Path:
        return _core.engine_folder(self._description()) / "refused.json"

    def _read_refused_kinds(self) -> list[str]:
        try:
            return json.loads(self._refused_kinds_file().read_text())
        except (_core.Error, OSError, ValueError):
            return []

    def _samples(self, weights: Sequence[Any]) -> list[dict[str, Any]]:
        """The same stretch finds them again in a graph that is captured later, for other shapes."""
        return self._settings.samples.setdefault((*self._inputs, *map(id, weights)), [])

    def _constants(self, weights: Sequence[Any], numbers: tuple[Any, ...]) -> _Constants | None:
        """None once they have changed too often."""
        identity = tuple(map(id, weights))
        if identity not in self._by_weights and weights:
            weakref.finalize(weights[0], self._by_weights.pop, identity, None)
        by_numbers = self._by_weights.setdefault(identity, {})
        state = _state_of(weights)
        if numbers in by_numbers and by_numbers[numbers].state == state:
            return by_numbers[numbers]
        self._rebuilds += bool(by_numbers)
        if self._rebuilds > MOST_REBUILDS:
            return None
        held = [weight.detach() for weight in weights]
        traced = [*self._inputs.values(), *self._outputs]
        engines = Engines(
            self._settings,
            default_options(traced[0].device, {tensor.dtype for tensor in (*traced, *held)}),
            repr((self._description(), content_hash(held), numbers)),
            [[axis for axis, symbol in enumerate(value.symbols) if symbol] for value in self._inputs.values()],
            self._samples(weights),
            lambda inputs, open_axes, path: export_stretch(self._stretch, inputs, held, numbers, open_axes, path),
        )
        by_numbers[numbers] = _Constants(state, held, engines)
        return by_numbers[numbers]
