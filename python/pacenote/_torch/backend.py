"""What TorchDynamo gets back for each graph that it captures."""

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from .facts import facts_of, record_facts
from .region import accelerate
from .settings import Settings


def compile_graph(settings: Settings, graph: GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    record_facts(graph, example_inputs)
    function, reasons = accelerate(settings, graph)
    weights = [i for i, node in enumerate(graph.graph.find_nodes(op="placeholder")) if facts_of(node).is_weight]
    settings.reasons += reasons

    def run(*arguments: Any) -> Any:
        results = function(*arguments)
        if settings.reasons and not settings.defers_warnings:
            settings.warn(arguments[weights[0]] if weights else None)
        return results

    return run
