"""Building and tuning engines."""

import difflib
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._background import Job
from ._engine import Engine, Profile, Shapes, Tuning

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = str | PathLike[str]
ClassNames = Path | Sequence[str] | Mapping[int, str]
Arrays = dict[str, NDArray[Any]]


class Progress(NamedTuple):
    trials: int
    default_ms: float
    best_ms: float
    seconds: float


class BuildOptions(TypedDict, total=False):
    """The keywords of `build` and `tune`. docs/options.md gives the flag and the meaning of each."""

    backend: Literal["cpu", "cuda"]
    device: int
    precision: Literal["fp32", "fp16", "bf16", "int8", "auto"]
    allow_tf32: bool
    route: str
    optimization_level: int
    timing_cache: Path
    state: str
    shapes: Shapes
    profiles: Sequence[Profile]
    prebuilt_shapes: Sequence[Shapes]
    compile_new_shapes: bool
    #: A folder or file, an array of samples, or samples that are each an array or a dict of arrays by input.
    data: Path | Iterable[Any]
    preprocess: str
    head: str
    class_names: ClassNames
    max_map_drop: float
    labels: Path
    min_top1_agreement: float
    min_cosine: float
    max_relative_error: float
    threshold: float
    loss: Literal["l0", "l1", "l2", "lInf", "cos"]
    atol: float
    rtol: float
    #: One sample's loss, from (the engine's outputs, the FP32 model's). It must stay below `threshold`.
    metric: Callable[[Arrays, Arrays], float]


def class_names_text(names: ClassNames) -> str:
    if isinstance(names, str | PathLike):
        return str(names)
    if isinstance(names, Mapping):  # As Ultralytics' `model.names`.
        names = [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)]
    return "".join(f"{name.replace(',', ' ')}," for name in names)


def _samples(data: Any) -> list[Arrays]:
    items = [data] if isinstance(data, Mapping) or hasattr(data, "shape") else list(data)
    if not items:
        raise _core.Error("data holds no samples.")
    # An empty name stands for a model's only input.
    named = [item if isinstance(item, Mapping) else {"": item} for item in items]
    return [{name: np.asarray(array) for name, array in sample.items()} for sample in named]


def _prepare(options: BuildOptions, job: Job) -> dict[str, Any]:
    for name in options.keys() - BuildOptions.__annotations__.keys():
        nearest = difflib.get_close_matches(name, BuildOptions.__annotations__, 1)
        raise TypeError(f"There is no option {name!r}." + "".join(f" Did you mean {near!r}?" for near in nearest))
    prepared: dict[str, Any] = {"samples": [], "metric": None, "stop": job.stop, **options}
    if not isinstance(prepared.get("data"), str | PathLike | None):
        prepared["samples"] = _samples(prepared.pop("data"))
    prepared["class_names"] = class_names_text(options.get("class_names") or "")
    if metric := options.get("metric"):
        prepared["metric"] = job.guard(lambda outputs, reference: float(metric(outputs, reference)), math.inf)
    return prepared


def build(model: Path, *, save_engine: Path | None = None, **options: "Unpack[BuildOptions]") -> Engine:
    """Builds one route, in FP32 unless told otherwise. Raises `Error` if the engine misses its accuracy budget."""
    job = Job()
    prepared = _prepare(options, job)
    engine = Engine(job.run(lambda: _core.build(model, prepared)), options.get("device", 0))
    if save_engine is not None:
        engine.save(save_engine)
    return engine


def tune(
    model: Path,
    *,
    save_engine: Path | None = None,
    seconds: float | None = None,
    max_trials: int | None = None,
    routes: str | None = None,
    search: Literal["auto", "fast", "full", "mixed", "mixed-fast"] = "auto",
    objective: Literal["latency", "p99", "throughput"] = "latency",
    max_device_bytes: int | None = None,
    cache: Path | None = None,
    resume: bool = False,
    report: Path | None = None,
    on_progress: Callable[[Progress], bool | None] | None = None,
    warm_start: Path | None = None,
    seed: int | None = None,
    trial_seconds: float | None = None,
    in_process: bool = False,
    devices: Sequence[int] | None = None,
    ray: str | None = None,
    ray_workers: int | None = None,
    ray_cpus: float | None = None,
    ray_accelerator: str | None = None,
    ray_wait: float | None = None,
    ray_python: Path = sys.executable,
    **options: "Unpack[BuildOptions]",
) -> Engine:
    """Searches for the fastest accurate engine; its `tuning` says what was gained.

    `on_progress` is called between trials, and ends the search by returning False. After Ctrl-C, the best engine so
    far is in `save_engine`. Trials run in worker processes, unless there is a `metric` or `in_process` is set.
    """
    arguments = dict(locals())
    job = Job()
    prepared = _prepare(options, job) | {name: arguments[name] for _, name, *_ in _core.options() if name in arguments}

    def carry_on(trials: int, default_ms: float, best_ms: float, elapsed: float) -> bool:
        answer = on_progress(Progress(trials, default_ms, best_ms, elapsed)) if on_progress else None
        return answer is None or bool(answer)

    core, found = job.run(lambda: _core.tune(model, prepared, job.guard(carry_on, False)))
    return Engine(core, options.get("device", 0), Tuning(*found))


def build_routes(backend: str = "") -> Any:
    """The knobs of a back end, as `pacenote --helpBuildRoute` lists them."""
    return json.loads(_core.build_routes(backend))
