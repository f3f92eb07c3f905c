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


def _infos(described: list[tuple[str, str, tuple[int, ...]]]) -> list[TensorInfo]:
    return [TensorInfo(name, dtype_name(dtype), shape) for name, dtype, shape in described]


def _optional_values(infos: list[TensorInfo], named: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `named` gives. Plain numbers fill their input, and None leaves it out."""
    values = {}
    for name, dtype, shape in infos:
        if (value := named.get(name)) is None:
            continue
        if not hasattr(value, "dtype"):
            value = np.full(shape, value, dtype)
        elif isinstance(value, np.generic):
            value = np.asarray(value)
        found = dtype_name(str(value.dtype).removeprefix("torch.")), tuple(value.shape)
        if found != (dtype, shape):
            raise _core.Error(f"The input {name!r} must be {dtype} {shape}, not {found[0]} {found[1]}. Convert it.")
        values[name] = value
    return values


class Session:
    """One conversation or stream, whose state stays in the engine's memory. `Engine.session` makes one."""

    def __init__(self, core: _core.Session, optional_inputs: list[TensorInfo]) -> None:
        self._core = core
        self._optional_inputs = optional_inputs
        self.inputs = _infos(core.inputs())
        self.outputs = _infos(core.outputs())

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes host arrays and gives NumPy arrays, all but the state. If it raises, the state stays as it was."""
        arrays = {name: np.asarray(one) if isinstance(one, np.generic) else one for name, one in inputs.items()}
        for info in self._optional_inputs:
            arrays.pop(info.name, None)
        outputs = self._core.run(arrays | _optional_values(self._optional_inputs, inputs))
        return {
            name: Framework().finish_narrow(output, dtype) if dtype in BITS else output
            for (name, dtype, _), output in zip(self.outputs, outputs, strict=True)
        }

    def reset(self) -> None:
        """The next call starts from zeros, or from an empty cache."""
        self._core.reset()


class Engine:
    """A compiled model. Any number of threads may call it at once. `load`, `build` and `tune` make one."""

    def __init__(self, core: _core.Engine, device: int, tuning: Tuning | None = None) -> None:
        self._core = core
        self._last_framework: Framework | None = None
        self.device = device
        self.tuning = tuning
        self.backend = core.backend()
        self.inputs = _infos(core.inputs())
        self.outputs = _infos(core.outputs())
        self.optional_inputs = _infos(core.optional_inputs())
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
        by_order = not named and len(arrays) == len(self.inputs)
        outputs = self._run(arrays, {}) if by_order else self._run(*self._in_order(arrays, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As a call, with inputs and outputs by name."""
        outputs = self._run(*self._in_order((), inputs))
        return {info.name: output for info, output in zip(self.outputs, outputs, strict=True)}

    def session(self) -> Session:
        """Keeps the outputs that feed inputs of the next call, such as a cache of keys and values."""
        return Session(_core.Session(self._core), self.optional_inputs)

    def synchronize(self) -> None:
        """Waits for the calls that were given GPU arrays on the current stream, and raises if one of them failed."""
        if self._last_framework is not None:
            self._core.synchronize(self._last_framework.stream(self.device))

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(), self.device)

    def __repr__(self) -> str:
        return f"Engine(backend={self.backend!r}, inputs={self.inputs}, outputs={self.outputs})"

    def _in_order(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        names = [info.name for info in self.inputs]
        required = set(named).difference(info.name for info in self.optional_inputs)
        if len(arrays) > len(names) or required != set(names[len(arrays) :]):
            raise TypeError(f"The inputs are {names}, but {len(arrays)} came in order and {list(named)} by name.")
        return [*arrays, *(named[name] for name in names[len(arrays) :])], _optional_values(self.optional_inputs, named)

    def _run(self, arrays: Sequence[Any], optional: dict[str, Any]) -> list[Any]:
        outputs = self._run_anywhere(arrays, optional)
        for i, dtype in self._narrow:
            outputs[i] = framework_of(outputs[i]).finish_narrow(outputs[i], dtype)
        return outputs

    def _run_anywhere(self, arrays: Sequence[Any], optional: dict[str, Any]) -> list[Any]:
        foreign = None
        for array in arrays:
            if type(array) is not np.ndarray:
                foreign = framework_of(array)
                if foreign.on_gpu(array):
                    return self._enqueue(arrays, optional, foreign, array)
        if foreign is None:
            return self._core.run(arrays, optional)
        plain = [np.asarray(array) if isinstance(array, np.generic) else array for array in arrays]
        outputs = self._core.run([framework_of(array).export(array, 0) for array in plain], optional)
        return [foreign.from_numpy(output) for output in outputs]

    def _enqueue(self, arrays: Sequence[Any], optional: dict[str, Any], framework: Framework, like: Any) -> list[Any]:
        stream = framework.stream(self.device)
        outputs: dict[str, Any] = {}

        def allocate(wanted: list[tuple[str, str, tuple[int, ...]]]) -> list[Any]:
            outputs.update({name: framework.empty(shape, dtype_name(dtype), like) for name, dtype, shape in wanted})
            return [framework.export(outputs[name], stream) for name, _, _ in wanted]

        self._core.enqueue([framework_of(array).export(array, stream) for array in arrays], optional, allocate, stream)
        self._last_framework = framework
        if framework.waits:
            self._core.synchronize(stream)
        return [outputs[info.name] for info in self.outputs]


def load(source: str | PathLike[str] | bytes, device: int = 0) -> Engine:
    """Loads an engine from its file, or from that file's bytes."""
    core = _core.Engine.from_bytes(source, device) if isinstance(source, bytes) else _core.Engine.load(source, device)
    return Engine(core, device)
