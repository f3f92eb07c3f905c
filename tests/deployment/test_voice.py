"""A trained Piper voice as it is published, which draws noise and works out its own length."""

import os
import subprocess
import sys
import wave

import numpy as np
import onnxruntime
import pytest
from detectors import PROGRAM, ROOT

import pacenote

FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@pytest.fixture(scope="module")
def voice():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("rhasspy/piper-voices", f"{FILE}.json")
        return hub.hf_hub_download("rhasspy/piper-voices", FILE)
    except OSError as error:
        pytest.skip(f"The voice cannot be downloaded: {error}")


def test_without_noise_it_says_what_onnx_runtime_does(voice):
    engine = pacenote.build(voice, precision="fp32", allow_tf32=False)
    ids = np.int64([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}
    (wanted,) = onnxruntime.InferenceSession(voice, providers=["CPUExecutionProvider"]).run(None, inputs)
    assert np.abs(wanted).max() > 0.1
    np.testing.assert_allclose(engine(**inputs), wanted, atol=2e-3)

    inputs["scales"] = np.float32([0.667, 1, 0.333])
    first, again, other = (engine(**inputs, random_seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_example_speaks(voice):
    environment = os.environ | {"PYTHONPATH": str(PROGRAM.parent / "python")}
    subprocess.run(
        [sys.executable, ROOT / "examples/speak.py", voice, "wʌn mʌnθ", "a.wav"], check=True, env=environment
    )
    with wave.open("a.wav") as sound:
        assert 0.3 < sound.getnframes() / sound.getframerate() < 3
        assert np.abs(np.frombuffer(sound.readframes(10**6), "<i2")).max() > 3000
