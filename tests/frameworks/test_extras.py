import subprocess
import sys

import pytest

import pacenote


@pytest.mark.parametrize(
    ("missing", "extra", "call"),
    [
        ("torch", "torch", lambda: pacenote.compile(abs, ())),
        ("onnxruntime", "onnxruntime", pacenote.onnxruntime.register),
        ("onnxruntime", "onnxruntime", lambda: pacenote.onnxruntime.session("model.onnx")),
        ("ultralytics", "ultralytics", lambda: pacenote.ultralytics.load("best.plan")),
        ("ultralytics", "ultralytics", lambda: pacenote.ultralytics.export("best.pt")),
    ],
)
def test_a_missing_package_names_its_extra(missing, extra, call, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=rf"needs {missing}.*pip install 'pacenote\[{extra}\]'"):
        call()


def test_importing_pacenote_imports_no_framework():
    script = "import sys, pacenote; assert not {'torch', 'onnxruntime', 'ultralytics'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
