"""An engine as one of Ultralytics' formats. It has no hook for new ones, so importing this extends its table."""

import ast
from typing import Any

import torch
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.nn.backends.base import BaseBackend

from .. import _core
from .._engine import Engine

FORMAT = "pacenote"


class EngineSource(str):
    """Stands where Ultralytics keeps a model's path, so that every predictor and validator shares one engine."""

    engine: Engine

    def __deepcopy__(self, memo: Any) -> "EngineSource":
        return self


def _takes_any_picture_shape(engine: Engine) -> bool:
    ranges = _core.input_ranges(engine._core, engine.inputs[0].name)
    return any(least[2] < most[2] and least[3] < most[3] for least, most in ranges)


class EngineBackend(BaseBackend):
    def load_model(self, weight: EngineSource) -> None:
        engine = self.model = weight.engine
        (picture,) = engine.inputs
        batch, channels, *size = picture.shape
        # What the model was exported for matters less than what its engine takes.
        is_dynamic = _takes_any_picture_shape(engine)
        metadata: dict[str, Any] = engine.metadata
        arguments = ast.literal_eval(metadata.get("args", "{}")) | {"dynamic": is_dynamic}
        self.apply_metadata(metadata | {"args": arguments, "batch": batch, "channels": channels, "imgsz": size})
        self.fp16 = picture.dtype == "float16"
        on_gpu = engine.backend == "cuda" and torch.cuda.is_available()
        self.device = torch.device("cuda", engine.device) if on_gpu else torch.device("cpu")
        self._needs_host = any(-1 in output.shape for output in engine.outputs)
        self._most_batch = max(most[0] for _, most in _core.input_ranges(engine._core, picture.name))

    def forward(self, im: Any) -> Any:
        pictures = im.cpu() if self._needs_host else im
        if len(pictures) <= self._most_batch:
            return self.model(pictures)
        parts = [self.model(part) for part in pictures.split(self._most_batch)]
        return [torch.cat(outputs) for outputs in zip(*parts)] if isinstance(parts[0], tuple) else torch.cat(parts)


def _register() -> None:
    format_of_others = AutoBackend._model_type

    def format_of(path: Any = "", *args: Any, **kwargs: Any) -> str:
        return FORMAT if isinstance(path, EngineSource) else format_of_others(path, *args, **kwargs)

    AutoBackend._model_type = staticmethod(format_of)
    AutoBackend._BACKEND_MAP[FORMAT] = EngineBackend


_register()
