"""Ultralytics' YOLO models on Pacenote. Ultralytics is imported only when one of these is called."""

from os import PathLike
from pathlib import Path
from typing import Any

from ._engine import Engine
from ._extras import require


def load(engine: str | PathLike[str] | Engine, task: str | None = None, device: int = 0) -> Any:
    """A `YOLO` object whose `predict`, `val` and `track` run the engine. `task` is for one that names none."""
    require("ultralytics", "ultralytics")
    from ._yolo.model import load_model

    return load_model(engine, task, device)


def export(
    model: Any,
    data: str | PathLike[str] | None = None,
    *,
    save_engine: str | PathLike[str] | None = None,
    imgsz: int | tuple[int, int] | None = None,
    batch: int = 1,
    dynamic: bool = False,
    nms: bool | None = None,
    **options: Any,
) -> Path:
    """Tunes a `YOLO` model or its file, and gives the engine's path: by default, the model's with ".plan".

    `data` is a data set as `YOLO.val` takes it, or a folder of pictures. `imgsz`, `batch`, `dynamic` and `nms` mean
    what they do in `YOLO.export`, and `options` are the keywords of `tune`.
    """
    require("ultralytics", "ultralytics")
    require("onnx", "ultralytics")
    from ._yolo.exporting import export_model

    shaping = {"imgsz": imgsz, "batch": batch, "dynamic": dynamic, "nms": nms}
    given = {name: value for name, value in shaping.items() if value is not None}
    return export_model(model, data, save_engine, given, options)
