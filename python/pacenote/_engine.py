"""Loading and running engines."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._frameworks import Framework, dtype_name, framework_of
from ._narrow_floats import BITS

Shapes = Mapping[str, Sequence[int]]


class Profile(NamedTuple):
    """A range of input shapes, in which `opt` is typical."""

    min: Shapes
    opt: Shapes
    max: Shapes


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


class Tuning(NamedTuple):
    """What `tune` found."""

    default_ms: float
    best_ms: float
    significant: bool
    trials: int
    changes: str
    accuracy: str
    summary: str


class Engine:
    """A compiled model. Any number of threads may call it at once. `load`, `build` and `tune` make one."""

    def __init__(self, core: _core.Engine, device: int, tuning: Tuning | None = None) -> None:
        self._core = core
        self._last_framework: Framework | None = None
        self.device = device
        self.tuning = tuning
        self.backend = core.backend()
        self.inputs = [TensorInfo(name, dtype_name(dtype), shape) for name, dtype, shape in core.inputs()]
        self.outputs = [TensorInfo(name, dtype_name(dtype), shape) for name, dtype, shape in core.outputs()]
        self._narrow = [(i, info.dtype) for i, info in enumerate(self.outputs) if info.dtype in BITS]

    @property
    def build_route(self) -> str:
        """Every decision of its build. Building this route gives the same engine."""
        return self._core.build_route()

    @property
    def profiles(self) -> list[Profile]:
        """The ranges of shapes that it takes."""
        return [
            Profile(*({name: tuple(shape) for name, shape in shapes.items()} for shapes in bounds))
            for bounds in self._core.profiles()
        ]

    @property
    def metadata(self) -> dict[str, str]:
        return self._core.metadata()

    def save(self, path: str | PathLike[str]) -> None:
        self._core.save(path)

    def to_bytes(self) -> bytes:
        return self._core.to_bytes()

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Takes the inputs in order or by name. Gives the output, or a tuple of several, as new arrays."""
        outputs = self._run(self._in_order(arrays, named) if named or len(arrays) != len(self.inputs) else arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As a call, with inputs and outputs by name."""
        outputs = self._run(self._in_order((), inputs))
        return {info.name: output for info, output in zip(self.outputs, outputs, strict=True)}

    def synchronize(self) -> None:
        """Waits for the calls that were given GPU arrays on the current stream, and raises if one of them failed."""
        if self._last_framework is not None:
            self._core.synchronize(self._last_framework.stream(self.device))

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(), self.device)

    def __repr__(self) -> str:
        return f"Engine(backend={self.backend!r}, inputs={self.inputs}, outputs={self.outputs})"

    def _in_order(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        names = [info.name for info in self.inputs]
        if len(arrays) > len(names) or set(named) != set(names[len(arrays) :]):
            raise TypeError(f"The inputs are {names}, but {len(arrays)} came in order and {list(named)} by name.")
        return [*arrays, *(named[name] for name in names[len(arrays) :])]

    def _run(self, arrays: Sequence[Any]) -> list[Any]:
        outputs = self._run_anywhere(arrays)
        for i, dtype in self._narrow:
            outputs[i] = framework_of(outputs[i]).finish_narrow(outputs[i], dtype)
        return outputs

    def _run_anywhere(self, arrays: Sequence[Any]) -> list[Any]:
        foreign = None
        for array in arrays:
            if type(array) is not np.ndarray:
                foreign = framework_of(array)
                if foreign.on_gpu(array):
                    return self._enqueue(arrays, foreign, array)
        if foreign is None:
            return self._core.run(arrays)
        plain = [np.asarray(array) if isinstance(array, np.generic) else array for array in arrays]
        outputs = self._core.run([framework_of(array).export(array, 0) for array in plain])
        return [foreign.from_numpy(output) for output in outputs]

    def _enqueue(self, arrays: Sequence[Any], framework: Framework, like: Any) -> list[Any]:
        stream = framework.stream(self.device)
        outputs: dict[str, Any] = {}

        def allocate(wanted: list[tuple[str, str, tuple[int, ...]]]) -> list[Any]:
            outputs.update({name: framework.empty(shape, dtype_name(dtype), like) for name, dtype, shape in wanted})
            return [framework.export(outputs[name], stream) for name, _, _ in wanted]

        self._core.enqueue([framework_of(array).export(array, stream) for array in arrays], allocate, stream)
        self._last_framework = framework
        if framework.waits:
            self._core.synchronize(stream)
        return [outputs[info.name] for info in self.outputs]


def load(source: str | PathLike[str] | bytes, device: int = 0) -> Engine:
    """Loads an engine from its file, or from that file's bytes."""
    core = _core.Engine.from_bytes(source, device) if isinstance(source, bytes) else _core.Engine.load(source, device)
    return Engine(core, device)
