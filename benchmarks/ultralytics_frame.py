"""A frame's whole time in Ultralytics, from pixels in host memory to boxes there: on PyTorch and on Pacenote.

Each side has its default size: PyTorch pads a frame to 640x384, and the engine to 640x640.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import onnx
import torch
import torchvision
from ultralytics import ASSETS, YOLO

import pacenote


def checkpoint_from(exported: Path, folder: Path) -> Path:
    """For a YOLO26 detector of which only the ONNX export is at hand. The file's name gives the architecture."""
    model = YOLO(exported.with_suffix(".yaml").name)
    model.model.eval().end2end = True
    model.model.fuse(verbose=False)
    weights = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in onnx.load(exported).graph.initializer}
    model.model.load_state_dict({name: weights[name] for name in model.model.state_dict()})
    model.save(folder / "model.pt")
    return folder / "model.pt"


def boxes(model: Any, frame: Any, **settings: Any) -> Any:
    return model.predict(frame, verbose=False, nms=False, **settings)[0].boxes.data.cpu().float()


def agreement(found: Any, expected: Any) -> float:
    """The share of the expected boxes that have a twin of their class."""
    twins = (torchvision.ops.box_iou(expected[:, :4], found[:, :4]) > 0.9) & (expected[:, 5:] == found[:, 5])
    return float(twins.any(1).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A detector's .pt file, or an export such as yolo26n.onnx")
    parser.add_argument("--frames", type=int, default=100)
    given = parser.parse_args()
    pacenote.set_log_level("warning")
    on_gpu = torch.cuda.is_available()
    precision = "fp16" if on_gpu else "fp32"
    frame = cv2.resize(cv2.imread(str(ASSETS / "bus.jpg")), (1280, 720))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = checkpoint_from(given.model, folder) if given.model.suffix == ".onnx" else given.model
        # One trial is the default route, which is checked against the FP32 model as every engine is.
        options: dict[str, Any] = {"precision": precision, "max_trials": 1, "save_engine": folder / "best.plan"}
        engine = pacenote.ultralytics.export(weights, ASSETS, imgsz=640, nms=False, **options)
        sides = {
            "PyTorch FP32": (YOLO(weights), {}),
            **({"PyTorch FP16": (YOLO(weights), {"quantize": 16})} if on_gpu else {}),
            f"Pacenote {precision.upper()}": (pacenote.ultralytics.load(engine), {}),
        }

    expected = boxes(sides["PyTorch FP32"][0], frame, conf=0.4, rect=False)
    times: dict[str, list[float]] = {label: [] for label in sides}
    for _ in range(2):
        for label, (model, settings) in sides.items():
            for _ in range(given.frames // 2):
                start = time.perf_counter()
                boxes(model, frame, **settings)
                times[label].append(time.perf_counter() - start)
    print(f"{given.model}, 1280x720, on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    for label, (model, settings) in sides.items():
        share = agreement(boxes(model, frame, rect=False, **settings), expected)
        print(f"{label}: {statistics.median(times[label]) * 1e3:.3f} ms a frame; {share:.0%} of {len(expected)} boxes")


if __name__ == "__main__":
    main()
