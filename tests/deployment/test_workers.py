"""The library's tune() has the program's workers, cluster and timing cache."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import pacenote

SAMPLES = np.random.default_rng(0).random((6, 4), np.float32)


@pytest.fixture
def model():
    text = (
        """<ir_version: 8, opset_import: ["" : 17]> g (float[n,4] x) => (float[n,4] y) { t = Tanh(x)  y = Mul(t, x) }"""
    )
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    return "model.onnx"


def own_workers():
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == os.getpid() and b"--tuningWorker" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return found


def identity(cache):
    return json.loads(Path(cache).read_text().splitlines()[0])["pacenote"]["identity"]


def test_a_search_outlives_a_worker_that_crashes(model):
    killed = []

    def crash_once(progress):
        if progress.trials > 0 and not killed:
            killed.extend(own_workers())
            os.kill(killed[0], signal.SIGKILL)

    engine = pacenote.tune(model, backend="cpu", data=SAMPLES, max_trials=12, on_progress=crash_once)
    assert len(killed) == 1 and engine.tuning.trials == 12 and own_workers() == []
    np.testing.assert_allclose(engine(SAMPLES[:1]), np.tanh(SAMPLES[:1]) * SAMPLES[:1], rtol=0.02)


def test_a_worker_gets_the_same_settings_and_samples_as_the_caller(model):
    ranges = [pacenote.Profile({"x": (1, 4)}, {"x": (2, 4)}, {"x": (5, 4)})]
    options = {"backend": "cpu", "data": [SAMPLES[:2], SAMPLES[2:5]], "profiles": ranges, "min_cosine": 0.9}
    for cache, in_process in (("here", True), ("there", False)):
        pacenote.tune(model, max_trials=1, allow_tf32=False, cache=cache, in_process=in_process, **options)
    assert identity("here") == identity("there")
    assert "minCosine=0.9" in identity("there")["settings"]


def test_a_worker_obeys_the_callers_log_level(model, capfd):
    pacenote.tune(model, backend="cpu", max_trials=1)
    assert "seeded values" in capfd.readouterr().out
    pacenote.set_log_level("off")
    try:
        pacenote.tune(model, backend="cpu", max_trials=1)
    finally:
        pacenote.set_log_level("info")
    assert capfd.readouterr() == ("", "")


def test_a_search_does_not_write_over_a_sample(model):
    Path("data").mkdir()
    np.save("data/a.npy", SAMPLES)
    with pytest.raises(pacenote.Error, match="read as an input"):
        pacenote.tune(model, backend="cpu", data="data", save_engine="data/a.npy")


def test_a_metric_cannot_go_to_other_devices(model):
    with pytest.raises(pacenote.Error, match="a metric"):
        pacenote.tune(model, devices=[0, 1], metric=lambda *_: 0, threshold=1)


def test_a_build_takes_the_route_that_a_search_cached(model):
    options = {"backend": "cpu", "precision": "fp32", "timing_cache": "timing"}
    tuned = pacenote.tune(model, max_trials=1, route="-merge_maps=off", **options)
    assert "-merge_maps=off" in tuned.build_route
    assert pacenote.build(model, **options).build_route == tuned.build_route


def test_samples_in_memory_reach_a_cluster(model):
    pytest.importorskip("ray")
    for cache, address in (("here", None), ("there", "local")):
        pacenote.tune(model, backend="cpu", data=SAMPLES, max_trials=2, cache=cache, ray=address)
    assert identity("here") == identity("there")
