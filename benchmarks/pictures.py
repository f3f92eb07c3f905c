#!/usr/bin/env python3
"""What an application pays on top of a detector's engine.

    benchmarks/pictures.py ENGINE IMAGES [--build=build]

Times a 1280x720 frame from host memory to boxes, a folder of JPEGs, and a Python call beside the C++ call. The peer
for the first is OpenCV's letterbox in front of the same engine, whose boxes are checked against ours.
"""

import argparse
import ctypes
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx.parser

ROUND_SECONDS = 0.1


def median_ms(call: Callable[[], object], seconds: float = 0.5) -> float:
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def time_frame(pacenote: Any, engine: Any, frame: Any) -> None:
    """For an end-to-end head with a square input."""
    side = engine.inputs[0].shape[-1]
    height = round(side * 720 / 1280)
    top = (side - height) // 2

    def with_opencv() -> Any:
        resized = cv2.resize(frame, (side, height))
        padded = cv2.copyMakeBorder(resized, top, side - height - top, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
        rows = engine(cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True))[0]
        return np.clip((rows[rows[:, 4] >= 0.25, :4] - [0, top] * 2) * (1280 / side), 0, [1280, 720] * 2)

    detector = pacenote.Detector(engine)
    boxes = detector(frame, bgr=True).boxes
    assert len(boxes) > 0, "the first image must show something"
    np.testing.assert_allclose(boxes[0], with_opencv()[0], atol=2)
    ours, peer = median_ms(lambda: detector(frame, bgr=True)), median_ms(with_opencv)
    print(f"Frame to boxes in Python: {ours:.3f} ms; with OpenCV's letterbox {peer:.3f} ms")


def compare_calls(name: str, call: Callable[[], object], native_us: Callable[[float], float]) -> None:
    """In turn, since a machine's pace drifts."""
    rounds = [(1000 * median_ms(call, ROUND_SECONDS), native_us(ROUND_SECONDS)) for _ in range(9)]
    python, native = (statistics.median(times) for times in zip(*rounds, strict=True))
    assert native > 0, "the C++ call failed"
    low, middle, high = statistics.quantiles([ours - theirs for ours, theirs in rounds])
    print(f"Call with {name}: {python:.1f} us; from C++ {native:.1f} us; {middle:+.1f} us ({low:+.1f} to {high:+.1f})")


def time_calls(engine: Any, library: Path, engine_path: Path) -> None:
    function = ctypes.CDLL(str(library)).call_microseconds
    function.restype = ctypes.c_double

    def native(inputs: list[int], outputs: list[int]) -> Callable[[float], float]:
        lists = [(ctypes.c_void_p * len(side))(*side) if side else None for side in (inputs, outputs)]
        return lambda seconds: float(function(bytes(engine_path), *lists, ctypes.c_double(seconds)))

    arrays = [np.random.default_rng(0).random(info.shape).astype(info.dtype) for info in engine.inputs]
    compare_calls("NumPy", lambda: engine(*arrays), native([array.ctypes.data for array in arrays], []))
    if engine.backend == "cuda" and importlib.util.find_spec("torch"):
        import torch

        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        results = engine.run({info.name: tensor for info, tensor in zip(engine.inputs, tensors, strict=True)}).values()
        engine.synchronize()
        addresses = ([tensor.data_ptr() for tensor in side] for side in (tensors, results))
        compare_calls("PyTorch on the GPU", lambda: (engine(*tensors), engine.synchronize()), native(*addresses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    sys.path.append(str(arguments.build / "python"))
    import pacenote

    engine = pacenote.load(arguments.engine)
    files = sorted(arguments.images.resolve().rglob("*.jpg"))
    frame = cv2.resize(cv2.imread(str(files[0])), (1280, 720))
    detect = (arguments.build / "pacenote", "detect", arguments.engine, "--minScore=0.25")
    with tempfile.TemporaryDirectory() as scratch:
        cv2.imwrite(f"{scratch}/frame.jpg", frame)
        for pace in ("--timeStages", "--frameRate=30"):
            print(
                f"1280x720, {pace}",
                output_of(*detect, f"{scratch}/frame.jpg", pace, "--duration=2").split("\n\n")[1],
                sep="\n",
            )
        Path(scratch, "folder").mkdir()
        for number in range(5000 if engine.backend == "cuda" else 128):
            shutil.copyfile(files[number % len(files)], f"{scratch}/folder/{number}.jpg")
        print("Folder:", output_of(*detect, f"{scratch}/folder").splitlines()[-1].partition("[I] ")[2])
    time_frame(pacenote, engine, frame)
    time_calls(engine, arguments.build / "libcall_time.so", arguments.engine)

    print("The same for one small layer, where copies and their noise do not hide the difference:")
    pacenote.set_log_level("warning")
    with tempfile.TemporaryDirectory() as scratch:
        text = '<ir_version: 8, opset_import: ["" : 17]> m (float[64] x) => (float[64] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), f"{scratch}/small.onnx")
        small = pacenote.build(
            f"{scratch}/small.onnx",
            backend="cuda" if engine.backend == "cuda" else "cpu",
            save_engine=f"{scratch}/small.plan",
        )
        time_calls(small, arguments.build / "libcall_time.so", Path(scratch, "small.plan"))


if __name__ == "__main__":
    main()
