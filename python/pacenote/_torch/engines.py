"""The engines of one stretch with one set of weights: which to build for a call's shapes, and their cache."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .._building import Profile, build, tune
from .._engine import Engine, load
from .settings import SEARCH_KEYWORDS, Settings

Shapes = dict[str, tuple[int, ...]]
#: Writes the model, for these inputs and with these of their axes open.
Export = Callable[[dict[str, Any], Sequence[Sequence[int]], Path], None]

MOST_ENGINES = 16  # Each holds the weights.
_RANGE_KEYWORDS = ("profiles", "prebuilt_shapes")
_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def content_hash(tensors: Sequence[Any]) -> str:
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(f"{tensor.dtype} {tensor.shape}".encode())
        hasher.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return hasher.hexdigest()


def default_options(device: torch.device, types: set[torch.dtype]) -> dict[str, Any]:
    """Where and how precisely PyTorch would compute."""
    lower = [name for dtype, name in _PRECISIONS.items() if dtype in types and device.type == "cuda"]
    return {"backend": device.type, "device": device.index or 0, "precision": lower[0] if lower else "fp32"}


def _range_around(shapes: Shapes, open_axes: Sequence[Sequence[int]]) -> Profile:
    """Its ends are powers of two, which suit a model that halves its sizes."""

    def end(bound: Callable[[int], int]) -> Shapes:
        return {
            name: tuple(bound(size) if axis in axes else size for axis, size in enumerate(shape))
            for (name, shape), axes in zip(shapes.items(), open_axes)
        }

    return Profile(end(lambda size: (1 << size.bit_length()) // 4), shapes, end(lambda size: 2 << size.bit_length()))


class Engines:
    def __init__(
        self,
        settings: Settings,
        options: dict[str, Any],
        content: str,
        open_axes: Sequence[Sequence[int]],
        samples: list[dict[str, Any]],
        export: Export,
    ) -> None:
        self._settings = settings
        self._options = options | {k: v for k, v in settings.options.items() if k not in _RANGE_KEYWORDS}
        self._content = content
        self._open_axes = open_axes
        self._samples = samples
        self._export = export
        self._engines: list[Engine] = []
        self._has_tried_default = False

    def run_new_shapes(self, inputs: dict[str, Any]) -> tuple[Engine, Any]:
        """An engine that takes them, and its outputs. Raises Error or NotExportable if there can be none."""
        for engine in self._engines:
            with contextlib.suppress(_core.Error):
                return engine, engine(*inputs.values())
        failure = _core.Error(f"Its shapes have needed {MOST_ENGINES} engines, which is the limit.")
        for open_axes, shaping in self._attempts(inputs) if len(self._engines) < MOST_ENGINES else ():
            try:
                engine = self._obtain(inputs, open_axes, shaping)
                self._engines.append(engine)
                self._settings.engines.append(engine)
                return engine, engine(*inputs.values())
            except _core.Error as error:
                failure = error
        raise failure

    def _attempts(self, inputs: dict[str, Any]) -> Iterator[tuple[Sequence[Sequence[int]], dict[str, Any]]]:
        """The widest first."""
        shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
        if any(self._open_axes):
            if not self._has_tried_default:
                self._has_tried_default = True
                asked = {k: v for k, v in self._settings.options.items() if k in _RANGE_KEYWORDS}
                is_ours = all(profile.opt.keys() <= shapes.keys() for profile in asked.get("profiles", ()))
                yield self._open_axes, asked if is_ours else {}
            yield self._open_axes, {"profiles": [_range_around(shapes, self._open_axes)]}
        yield [() for _ in shapes], {"shapes": shapes}

    def _fitting_samples(self, inputs: dict[str, Any], open_axes: Sequence[Sequence[int]]) -> list[dict[str, Any]]:
        def fixed_sizes(tensors: dict[str, Any]) -> list[list[int]]:
            pairs = zip(tensors.values(), open_axes)
            return [[size for axis, size in enumerate(tensor.shape) if axis not in axes] for tensor, axes in pairs]

        return [sample for sample in self._samples if fixed_sizes(sample) == fixed_sizes(inputs)]

    def _obtain(self, inputs: dict[str, Any], open_axes: Sequence[Sequence[int]], shaping: dict[str, Any]) -> Engine:
        options = self._options | shaping
        samples = self._fitting_samples(inputs, open_axes)
        file = self._cache_file(options, samples)
        if file is not None and file.exists():
            with contextlib.suppress(_core.Error):  # It is damaged, or for other hardware.
                return load(file, options["device"])

        # Without a range, samples would set one, and a single call is too little to go by.
        samples = samples or [inputs] * bool(shaping)
        if samples and "data" not in options and all(x.dtype != torch.bfloat16 for x in inputs.values()):
            options["data"] = [{name: x.detach().cpu().numpy() for name, x in sample.items()} for sample in samples]
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model.onnx"
            self._export(inputs, open_axes, model)
            engine = tune(model, **options) if SEARCH_KEYWORDS & options.keys() else build(model, **options)
        if file is not None:
            with contextlib.suppress(_core.Error):
                engine.save(file)
        return engine

    def _cache_file(self, options: dict[str, Any], samples: list[dict[str, Any]]) -> Path | None:
        """None where the engine must be built: a function cannot be compared, and files are to be written."""
        if options.keys() & {"metric", "report", "cache", "save_engine"}:
            return None
        described = {name: value for name, value in options.items() if name != "on_progress"}
        for name in described.keys() & {"data", "labels"}:
            described[name] = os.path.abspath(options[name]), os.path.getmtime(options[name])
        key = (
            self._content,
            sorted(described.items()),
            content_hash([tensor for sample in samples for tensor in sample.values()]),
            _core.build_routes(options["backend"]),
        )
        try:
            return _core.engine_folder(repr(key)) / "engine.plan"
        except _core.Error:
            return None
