"""What the build left for these tests."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(os.environ.get("PACENOTE", ROOT / "build" / "pacenote")).parent / "python"

needs_provider = pytest.mark.skipif(
    not (PACKAGE.parent / "src" / "provider" / "include").exists(), reason="built without ONNX Runtime's headers"
)
