"""Older drivers, a GPU that cannot be used, and engines on another GPU than their own. All on the emulator."""

import os
import subprocess
import sys

import pytest
from program import BRIEFLY, EMULATE, PROGRAM, assert_close, exported_output, write_sample

pytestmark = pytest.mark.skipif(not EMULATE.exists(), reason="needs the emulator")


def on(gpu, *words, driver="", **variables):
    variables["PACENOTE_CUDA_DRIVER"] = EMULATE.with_name(f"libcuda_emulator{driver}.so")
    if driver:  # Emulated kernels are linked to the library that compiled them.
        variables |= {"PACENOTE_NVRTC": variables["PACENOTE_CUDA_DRIVER"], "PACENOTE_CACHE": "cache"}
    settings = [f"{name}={value}" for name, value in variables.items()]
    command = [EMULATE, gpu, "env", "-u", "PACENOTE_CUDA_ARCH", *settings, PROGRAM, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def assert_runs(model, gpu, *words, **settings):
    expected = write_sample(model, "a")
    done = on(gpu, *words, "--loadInputs=x:0:a.in", "--exportOutput=y.json", *BRIEFLY, **settings)
    assert done.returncode == 0 and done.stderr == "", done.stderr
    assert_close(exported_output("y.json"), expected)
    return done.stdout


def test_the_first_driver_for_cuda_12_builds_and_replays(model):
    log = assert_runs(model, "sm_90", f"--onnx={model}", driver="_12_0", PACENOTE_EMULATED_CUDA=12000)
    assert "Back end: cuda" in log


def test_a_gpu_that_cannot_be_used_is_reported_with_the_remedy(model):
    done = on("sm_80", "build", model, "--saveEngine=a.plan", driver="_11")
    assert "Back end: cpu" in done.stdout
    assert "has a GPU, but the CPU is used" in done.stderr and "driver 525 or later" in done.stderr
    asked = on("sm_80", "build", model, "--saveEngine=a.plan", "--backend=cuda", driver="_11")
    assert asked.returncode == 1 and "driver 525 or later" in asked.stderr
    assert on("sm_80", "build", model, "--saveEngine=a.plan", driver="_11", CUDA_VISIBLE_DEVICES="").stderr == ""


def test_a_driver_for_cuda_12_is_not_given_the_code_of_cuda_13(model):
    environment = os.environ | {
        "PACENOTE_CUDA_DRIVER": str(EMULATE.with_name("libcuda_emulator.so")),
        "PACENOTE_EMULATED_CUDA": "12020",
        "PACENOTE_NVRTC": "no-such-library.so",
    }
    command = [PROGRAM, "build", model, "--saveEngine=a.plan"]
    assert "libnvrtc.so.12" in subprocess.run(command, env=environment, capture_output=True, text=True).stderr


def test_a_portable_engine_runs_on_every_later_gpu(model):
    built = on("sm_90", "build", model, "--hardwareCompatibilityLevel=ampere+", "--saveEngine=a.plan")
    assert built.returncode == 0 and "NOT checked" not in built.stderr
    for gpu in "sm_80", "sm_86", "sm_120":
        assert_runs(model, gpu, "run", "a.plan")
    refused = on("sm_75", "run", "a.plan")
    assert refused.returncode == 1 and "ampere+" in refused.stderr and "sm_75" in refused.stderr


@pytest.mark.parametrize("target", ["sm_80", "compute_80"])
def test_an_engine_on_the_wrong_gpu_names_both(model, target):
    assert on("sm_80", "build", model, f"--arch={target}", "--saveEngine=a.plan").returncode == 0
    refused = on("sm_86", "run", "a.plan")
    assert refused.returncode == 1 and f"built for {target}" in refused.stderr and "is sm_86" in refused.stderr


def test_a_forked_child_is_told_that_it_cannot_use_the_gpu(model):
    script = f"""
import os, numpy, pacenote
engine, x = pacenote.build({str(model)!r}), numpy.ones((1, 4, 8, 8), "f")
engine(x)
if os.fork() == 0:
    try:
        engine(x)
    except pacenote.Error as error:
        print(error, flush=True)
    del engine
    os._exit(0)
assert os.wait()[1] == 0
"""
    environment = os.environ | {"PYTHONPATH": str(EMULATE.with_name("python"))}
    done = subprocess.run([EMULATE, sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "after a fork" in done.stdout, done.stderr
