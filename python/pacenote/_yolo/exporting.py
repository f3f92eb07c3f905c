"""From a `YOLO` model to a tuned engine."""

import copy
import os
import tempfile
from pathlib import Path
from typing import Any

import ultralytics
from ultralytics.data.utils import check_cls_dataset, check_det_dataset

from .._building import tune
from .._core import Error


def _pictures_of(data: str | os.PathLike[str], task: str) -> Path:
    """The data set's validation pictures. Ultralytics finds them, as it knows its own names and folders."""
    if task == "classify" and (Path(data, "train").is_dir() or not Path(data).is_dir()):
        found = check_cls_dataset(data)
        return Path(found["val"] or found["train"])
    if Path(data).is_dir() and not any(Path(data).glob("*.yaml")):
        return Path(data)
    found = check_det_dataset(data)
    return Path(found["val"] if isinstance(found["val"], str) and Path(found["val"]).is_dir() else found["yaml_file"])


def export_model(
    model: Any,
    data: str | os.PathLike[str] | None,
    save_engine: str | os.PathLike[str] | None,
    shaping: dict[str, Any],
    options: dict[str, Any],
) -> Path:
    yolo = ultralytics.YOLO(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(yolo.model, str | os.PathLike):
        raise Error(f"{yolo.model} is already exported. Give the .pt model, or tune an ONNX file with pacenote.tune.")
    path = Path(save_engine or Path(yolo.ckpt_path or Path(yolo.model_name).name).with_suffix(".plan"))
    if data is not None:
        options = {"data": _pictures_of(data, yolo.task), **options}
    with tempfile.TemporaryDirectory() as folder:
        # Ultralytics writes beside the weights, where it would replace the user's own ONNX file.
        moved = copy.copy(yolo)
        moved._modules = {"model": copy.copy(yolo.model)}
        moved.model.pt_path = str(Path(folder, path.name).with_suffix(".pt"))
        tune(moved.export(format="onnx", simplify=False, **shaping), save_engine=path, **options)
    return path
