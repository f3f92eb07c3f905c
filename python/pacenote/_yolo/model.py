"""A `YOLO` object around an engine."""

import os
from typing import Any

import ultralytics

from .._core import Error
from .._engine import Engine, load
from .backend import EngineSource
from .detection import EnginePredictor


class _AroundEngine:
    """Ultralytics' own loading knows only files of its formats."""

    def _load(self, weights: str, task: str | None = None) -> None:
        self.model = self.model_name = self.ckpt_path = weights
        self.ckpt = None
        self.task = task
        self.overrides: dict[str, Any] = {"model": weights, "task": task}


class EngineYOLO(_AroundEngine, ultralytics.YOLO):
    @property
    def task_map(self) -> dict[str, dict[str, Any]]:
        tasks = super().task_map
        tasks["detect"]["predictor"] = EnginePredictor
        return tasks


class EngineRTDETR(_AroundEngine, ultralytics.RTDETR):
    pass


def load_model(source: str | os.PathLike[str] | Engine, task: str | None, device: int) -> Any:
    engine = source if isinstance(source, Engine) else load(source, device)
    if len(engine.inputs) != 1 or len(engine.inputs[0].shape) != 4:
        raise Error(f"A YOLO model takes one batch of pictures, but this engine takes {engine.inputs}.")
    metadata = engine.metadata
    if task and metadata.get("task", task) != task:
        raise Error(f"The engine was exported for the task {metadata['task']!r}, not {task!r}. Leave task out.")
    name = "engine.plan" if isinstance(source, Engine) else os.fspath(source)
    if "RTDETR" in metadata.get("head", ""):
        model = EngineRTDETR(name)
    else:
        model = EngineYOLO(name, task=task or metadata.get("task", "detect"))
    model.model = EngineSource(name)
    model.model.engine = engine
    model.overrides["imgsz"] = list(engine.inputs[0].shape[2:])
    return model
