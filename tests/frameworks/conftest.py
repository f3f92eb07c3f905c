"""These tests run in the environment that scripts/install-frameworks makes, and skip where a package is missing."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from built import PACKAGE

sys.path.append(str(PACKAGE))

# Ultralytics must not report, install or download anything. It fetches this font unless it has a file of the name.
SETTINGS = tempfile.TemporaryDirectory()
Path(SETTINGS.name, "Ultralytics").mkdir()
Path(SETTINGS.name, "Ultralytics", "Arial.ttf").touch()
os.environ.update(YOLO_CONFIG_DIR=SETTINGS.name, YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE))


@pytest.fixture
def cached_engines(tmp_path, monkeypatch):
    """Starts an empty cache, and lists its engines."""
    monkeypatch.setenv("PACENOTE_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache" / "engines").glob("*/*.plan"))
