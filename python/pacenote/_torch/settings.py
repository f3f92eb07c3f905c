"""What the caller asked for, shared by all graphs of one compiled module."""

import difflib
import inspect
import typing
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

from .._building import BuildOptions, build, tune
from .._core import Error
from .._engine import Engine

SEARCH_KEYWORDS = set(inspect.signature(tune).parameters) - set(inspect.signature(build).parameters)

# A module's graph is captured again for new shapes. Its first weight remembers what has been said about it.
_said_by_weight: dict[int, set[str]] = {}


class FallbackWarning(UserWarning):
    """A part of a module stays in PyTorch."""


def _check_options(options: Mapping[str, Any]) -> None:
    hints = typing.get_type_hints(BuildOptions)
    known = {*hints, *SEARCH_KEYWORDS, "save_engine"}
    for name, value in options.items():
        if name not in known:
            nearest = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1))
            raise TypeError(f"There is no option {name!r}.{nearest}")
        if typing.get_origin(hints.get(name)) is typing.Literal and value not in typing.get_args(hints[name]):
            raise Error(f"{name} is {value!r}. Choose one of {', '.join(typing.get_args(hints[name]))}.")
    if "shapes" in options:
        raise TypeError("The inputs give the shapes. To set a range of them, use profiles.")


class Settings:
    def __init__(
        self, options: Mapping[str, Any], input_names: Mapping[str, str] | None = None, defers_warnings: bool = False
    ) -> None:
        _check_options(options)
        self.options = dict(options)
        self.input_names = input_names or {}
        #: Whether the module warns once its call ends, instead of each graph.
        self.defers_warnings = defers_warnings
        #: While it is set, regions run in PyTorch and keep their inputs in `samples`.
        self.is_recording = False
        self.samples: dict[Any, list[dict[str, Any]]] = {}
        self.engines: list[Engine] = []
        #: Why things stay in PyTorch, until the call ends and `warn` says so.
        self.reasons: list[str] = []
        self._said: set[str] = set()

    def input_name(self, node_name: str) -> str:
        """TorchDynamo calls the argument `x` "l_x_"."""
        plain = node_name.removeprefix("l_").rstrip("_")
        return self.input_names.get(plain, plain)

    def warn(self, first_weight: Any = None) -> None:
        said = self._said
        if first_weight is not None:
            if id(first_weight) not in _said_by_weight:
                weakref.finalize(first_weight, _said_by_weight.pop, id(first_weight), None)
            said = _said_by_weight.setdefault(id(first_weight), set())
        new = [reason for reason in dict.fromkeys(self.reasons) if reason not in said]
        self.reasons.clear()
        said.update(new)
        if new:
            warnings.warn(" ".join(["Pacenote leaves some work to PyTorch.", *new]), FallbackWarning, stacklevel=2)
