"""Packages that only some users need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Imports `module`, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"This needs {error.name or module}, which is not installed. Run: pip install 'pacenote[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
