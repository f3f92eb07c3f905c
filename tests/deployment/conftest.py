import sys

import pytest
from detectors import PROGRAM, run, write_toy_detector

sys.path.append(str(PROGRAM.parent / "python"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return write_toy_detector(tmp_path_factory.mktemp("toy") / "toy.onnx")


@pytest.fixture(scope="session")
def toy_engine(toy_model):
    run("build", toy_model, "--backend=cpu", f"--saveEngine={toy_model.with_suffix('.plan')}")
    return toy_model.with_suffix(".plan")
