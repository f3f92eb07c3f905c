"""Each mistake gets its own message, and exit status 1."""

import os
import struct
from pathlib import Path

import pytest
from program import BRIEFLY, pacenote, refusal


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--saveEngin=a", "Did you mean '--saveEngine'"),
        ("-fp16", "two dashes"),
        ("--useDLACore=0", "no meaning here"),
        ("--plugins=a.so", "no meaning here"),
        ("--onnx=other.onnx", "more than once"),
        ("--loadEngine=a.plan", "exclude each other"),
        ("--fp16 --precision=int8", "exclude each other"),
        ("--precision=half", "fp32, fp16, bf16, int8, auto"),
        ("--iterations=many", "whole number"),
        ("--warmUp=nan", "takes a number"),
        ("--percentile=101", "at most 100"),
        ("--duration", "needs a value"),
        ("--backend=tpu", "cpu, cuda"),
        ("--accuracyThreshold=-1", "at least 0"),
        ("--accuracyAlgorithm=cos --atol=1", "only to --accuracyAlgorithm=l0"),
        ("--loadRefOutputs=y:a --accuracyThreshold=1", "Add --loadInputs"),
        ("--loadRefOutputs=y:a --loadInputs=x:0:a", "Add --accuracyThreshold"),
        ("--refPair=1 --loadInputs=x:0:a --loadRefOutputs=y:a", "no --refPair=0"),
        ("--refPair=0 --loadInputs=x:0:a", "must be followed by"),
        ("--loadInputs=x:0:net.onnx", "1024"),
        ("--loadInputs=z:net.onnx", "x:0"),
        ("--shapes=x:0:2x4x8x8", "declares it as 1 x 4 x 8 x 8"),
        ("--profile=1 --optShapes=x:0:1x4x8x8", "no --profile=0"),
        ("--setBuildRoute=-precison=fp32", "Did you mean '-precision'"),
        ("--saveEngine=missing/a.plan", "Cannot write"),
        ("--saveEngine=net.onnx", "the model itself"),
        ("--exportOutput=missing/a.json", "Cannot write"),
        ("stray", "Unexpected argument 'stray'"),
    ],
)
def test_bad_flags(model, words, message):
    assert message in refusal(
        "--onnx=net.onnx", "--skipInference" if "Ref" not in words else "--verbose", *words.split()
    )


def test_unknown_verb_and_missing_model():
    assert "tune" in refusal("tunes", "a.onnx")
    assert "--onnx" in refusal("--fp16")
    assert "Cannot read 'a.plan'" in refusal("run", "a.plan")


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_without_a_gpu_the_cpu_is_chosen_and_cuda_refused(model):
    assert "no usable GPU" in pacenote(f"--onnx={model}", *BRIEFLY).stdout
    assert "--backend=cpu" in refusal(f"--onnx={model}", "--backend=cuda")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda good: b"", "is empty"),
        (lambda good: good[:20], "cut short"),
        (lambda good: good[:-1], "cut short"),
        (lambda good: good + b"\n", "damaged"),
        (lambda good: good[:-9] + bytes([good[-9] ^ 1]) + good[-8:], "checksum"),
        (lambda good: good[:8] + struct.pack("<I", 99) + good[12:], "format 99"),
        (lambda good: b"ftrt" + bytes(99), "TensorRT engine"),
        (lambda good: struct.pack("<I", 500) + b'{"description": "Ultralytics', "TensorRT engine"),
        (lambda good: b"PK\x03\x04" + bytes(99), "PyTorch"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda good: b"hello", "not a Pacenote engine"),
    ],
)
def test_bad_engines(engine, change, message):
    engine.write_bytes(change(engine.read_bytes()))
    assert message in refusal("run", engine)


def test_a_model_or_a_huge_file_given_as_an_engine(model):
    assert "is an ONNX model" in refusal("run", model)
    with Path("huge.plan").open("wb") as file:
        file.truncate(1 << 40)
    assert "not a Pacenote engine" in refusal("run", "huge.plan")
    Path("huge.plan").unlink()
