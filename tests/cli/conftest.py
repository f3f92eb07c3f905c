import pytest
from program import pacenote, write_convnet


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    return write_convnet(tmp_path / "net.onnx")


@pytest.fixture
def engine(model, tmp_path):
    pacenote("build", model, "--saveEngine=net.plan")
    return tmp_path / "net.plan"
