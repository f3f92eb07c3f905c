"""Compile an ONNX model into the fastest engine that stays accurate, and run it."""

from typing import Literal

from . import _core, onnxruntime, ultralytics
from ._building import BuildOptions, Progress, build, build_routes, tune
from ._compile import compile
from ._core import Error
from ._detector import Detections, Detector, FileDetections
from ._engine import Engine, Profile, Session, TensorInfo, Tuning, load

__version__ = _core.version
__all__ = [
    "BuildOptions",
    "Detections",
    "Detector",
    "Engine",
    "Error",
    "FileDetections",
    "Profile",
    "Progress",
    "Session",
    "TensorInfo",
    "Tuning",
    "build",
    "build_routes",
    "compile",
    "load",
    "onnxruntime",
    "set_log_level",
    "tune",
    "ultralytics",
]


def set_log_level(level: Literal["verbose", "info", "warning", "error", "off"]) -> None:
    """Sets the lowest level that is printed. It starts at "info"."""
    levels = ("verbose", "info", "warning", "error", "off")
    if level not in levels:
        raise Error(f"Unknown log level {level!r}. Use one of {', '.join(levels)}.")
    _core.set_log_level(levels.index(level))
