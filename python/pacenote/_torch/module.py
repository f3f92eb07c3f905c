"""What `pacenote.compile` returns."""

import functools
import inspect
import itertools
import os
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._core import Error
from .._engine import Engine
from .backend import compile_graph
from .settings import Settings

_numbers = itertools.count()


def _as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if type(inputs) in (tuple, list) else (inputs,), {}


def _with_own_code(module: Callable[..., Any]) -> Callable[..., Any]:
    """TorchDynamo remembers graphs and changing shapes for each code object, and compiles only a few for one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return module(*args, **kwargs)

    code = call.__code__.replace(co_name=f"compiled_{next(_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)


def _positional_names(module: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(getattr(module, "forward", module)).parameters.values()
    except ValueError:  # A built-in function has no signature.
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def _opened(name: str, value: Any, profiles: Any) -> Any:
    """With its axes marked as open where the profiles let them vary."""
    shapes = [shapes[name] for profile in profiles for shapes in profile if name in shapes]
    if not shapes:
        return value
    tensor = value.detach()
    for axis, sizes in enumerate(zip(*shapes)):
        if len(set(sizes)) > 1:
            torch._dynamo.maybe_mark_dynamic(tensor, axis)
    return tensor


class CompiledModule:
    def __init__(
        self,
        module: Callable[..., Any],
        example_inputs: Any,
        example_kwargs: Mapping[str, Any],
        options: dict[str, Any],
    ) -> None:
        if not callable(module) or isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"A {type(module).__name__} cannot be compiled. Give a torch.nn.Module or a function.")
        args, kwargs = _as_arguments(example_inputs)
        kwargs |= example_kwargs
        save_engine = options.pop("save_engine", None)
        samples = () if isinstance(options.get("data", ""), str | os.PathLike) else options.pop("data")
        positional = _positional_names(module)[: len(args)]
        names = {f"args_{i}": name for i, name in enumerate(positional)} | {f"kwargs_{name}": name for name in kwargs}
        self._settings = Settings(options, names, defers_warnings=True)
        self._call = torch.compile(_with_own_code(module), backend=functools.partial(compile_graph, self._settings))

        profiles = options.get("profiles", ())
        if unknown := {name for profile in profiles for name in profile.opt} - {*names.values()}:
            raise Error(f"The profiles name {sorted(unknown)}, but the example's arguments are {[*names.values()]}.")
        args = (*(_opened(name, value, profiles) for name, value in zip(positional, args)), *args[len(positional) :])
        kwargs = {name: _opened(name, value, profiles) for name, value in kwargs.items()}
        with torch.no_grad():
            self._record(samples)
            self._call(*args, **kwargs)
        if not self.engines and not self._settings.reasons:
            self._settings.reasons.append("PyTorch captured no graph that is worth an engine.")
        self._settings.warn()
        if save_engine is not None:
            if len(self.engines) != 1:
                raise Error(f"save_engine needs one engine, but the module takes {len(self.engines)}. See `engines`.")
            self.engines[0].save(save_engine)

    @property
    def engines(self) -> list[Engine]:
        """Those built so far."""
        return list(self._settings.engines)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = self._call(*args, **kwargs)
        if self._settings.reasons:
            self._settings.warn()
        return results

    def _record(self, samples: Any) -> None:
        self._settings.is_recording = True
        for sample in samples:
            args, kwargs = _as_arguments(sample)
            self._call(*args, **kwargs)
        self._settings.is_recording = False
