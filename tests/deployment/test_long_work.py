"""Long work shows progress and obeys Ctrl-C, and a fork in the middle of any work leaves a usable child."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from detectors import PROGRAM, one_red_cell

import pacenote

IN_PYTHON = """
import signal, sys, threading, pacenote
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    getattr(pacenote, sys.argv[1])("slow.onnx", backend="cpu", data="x.npy", precision=sys.argv[2])
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture
def slow_model():
    """Some minutes of work for any CPU: 1,000 samples of 25 billion multiply-adds."""
    layers = "".join(f"p{i} = MatMul(h{i}, w)  h{i + 1} = Tanh(p{i})  " for i in range(24))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        slow (float[1,1] x) => (float[1,1] y) {{ h0 = Sum(x, rows, columns)  {layers}  y = ReduceMax(h24) }}""")
    for name, shape in {"rows": (4096, 1), "w": (512, 512), "columns": (512,)}.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32) / 20
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, "slow.onnx")
    np.save("x.npy", np.linspace(0, 1, 1000)[:, None])


@pytest.mark.parametrize(
    "command, status",
    [
        ([PROGRAM, "build", "slow.onnx", "--backend=cpu", "--data=x.npy", "--saveEngine=a.plan"], -signal.SIGINT),
        ([sys.executable, "-c", IN_PYTHON, "build", "fp32"], 130),
        ([sys.executable, "-c", IN_PYTHON, "tune", "fp32"], 130),
    ],
    ids=["program", "build", "tune"],
)
def test_progress_shows_and_ctrl_c_ends_the_work(slow_model, command, status):
    environment = {**os.environ, "PYTHONPATH": str(Path(pacenote.__file__).parents[1])}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        try:
            assert any("Running the FP32 model" in line and " of 1000" in line for line in process.stdout)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == status
        finally:
            process.kill()
    assert not Path("a.plan").exists()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_thread_detects_can_detect(toy_engine):
    detector, picture = pacenote.Detector(toy_engine), one_red_cell()
    finished = threading.Event()

    def keep_busy():
        while not finished.is_set():
            detector.detect_batch([picture] * 50)

    threads = [threading.Thread(target=keep_busy) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(30)
                    os._exit(len(detector(picture).boxes))
                finally:
                    os._exit(99)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    finally:
        finished.set()
        for thread in threads:
            thread.join()


def test_an_engine_is_not_saved_over_its_model(toy_model):
    Path("toy.onnx").write_bytes(toy_model.read_bytes())
    with pytest.raises(pacenote.Error, match="read as an input"):
        pacenote.build("toy.onnx", backend="cpu", save_engine="toy.onnx")
