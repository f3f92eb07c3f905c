"""The ways in from PyTorch. They import it only when they are called."""

from collections.abc import Callable, Mapping
from typing import Any

from ._extras import require


def _require_torch() -> None:
    require("torch", "torch")
    require("onnxscript", "torch")


def compile(
    module: Callable[..., Any], example_inputs: Any, example_kwargs: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """Gives a callable with the module's own arguments and results, which runs on Pacenote.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. `options` are the keywords of
    `tune`. It searches only if one of them steers a search, and keeps the module's precision unless told otherwise.
    """
    _require_torch()
    from ._torch.module import CompiledModule

    return CompiledModule(module, example_inputs, example_kwargs or {}, options)


def dynamo_backend(
    graph: Any, example_inputs: list[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(backend="pacenote")` calls."""
    _require_torch()
    from ._torch.backend import compile_graph
    from ._torch.settings import Settings

    search = {"search": "auto"} if (mode or "").startswith("max-autotune") else {}
    return compile_graph(Settings({**search, **(options or {})}), graph, example_inputs)
