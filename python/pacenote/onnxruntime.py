"""Pacenote as an execution provider of ONNX Runtime."""

import ctypes
import threading
from os import PathLike
from typing import Any

from . import _core
from ._extras import require

PROVIDER = "PacenoteExecutionProvider"

_lock = threading.Lock()


def register() -> str:
    """Makes the provider known to ONNX Runtime, and gives its name for a session's `providers`."""
    runtime = require("onnxruntime", "onnxruntime")
    if not hasattr(ctypes.CDLL(_core.__file__), "CreateEpFactories"):
        raise _core.Error(
            "This Pacenote was compiled without ONNX Runtime's headers, so it has no provider. "
            "Install the wheel that scripts/wheel makes, or run scripts/setup before `pip install .`"
        )
    if tuple(int(part) for part in runtime.__version__.split(".")[:2]) < (1, 24):
        raise _core.Error(f"ONNX Runtime {runtime.__version__} is too old. Run: pip install 'pacenote[onnxruntime]'")
    with _lock:
        if not any(device.ep_name == PROVIDER for device in runtime.get_ep_devices()):
            runtime.register_execution_provider_library(PROVIDER, _core.__file__)
    return PROVIDER


def session(model: str | PathLike[str] | bytes, sess_options: Any = None, **options: Any) -> Any:
    """An `InferenceSession` that runs on Pacenote, and on ONNX Runtime's CPU provider what Pacenote lacks."""
    runtime = require("onnxruntime", "onnxruntime")
    providers = [(register(), options), "CPUExecutionProvider"]
    # A bad option must raise. Later on, a model that cannot be built may fall back.
    made = runtime.InferenceSession(model, sess_options, providers=providers, enable_fallback=False)
    made.enable_fallback()
    return made
