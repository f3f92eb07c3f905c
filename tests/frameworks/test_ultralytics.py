"""No trained weights are at hand for most tasks, so seeded models are scored against their own predictions."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from built import ROOT

import pacenote

ultralytics = pytest.importorskip("ultralytics")
torch, cv2 = pytest.importorskip("torch"), pytest.importorskip("cv2")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
SHARED = ROOT.parent / "shared"
SIZE = 96
HEADS = {
    "detect": ["Detect", ["nc"]],
    "segment": ["Segment", ["nc", 8, 16]],
    "pose": ["Pose", ["nc", [3, 3]]],
    "obb": ["OBB", ["nc", 1]],
    "classify": ["Classify", ["nc"]],
}


def scene(seed, shape=(90, 120)):
    random = np.random.default_rng(seed)
    blobs = random.integers(0, 256, (5, 6, 3), np.uint8)
    return cv2.resize(blobs, shape[::-1], interpolation=cv2.INTER_CUBIC)


def seeded_model(task):
    """Ultralytics' own head on a few layers, scaled so that what it finds depends on the picture."""
    backbone = [[-1, 1, "Conv", [16, 3, 2]] for _ in range(4)]
    head = [[-1 if task == "classify" else [2, 3], 1, *HEADS[task]]]
    ultralytics.utils.YAML.save("tiny.yaml", {"nc": 2, "kpt_shape": [3, 3], "backbone": backbone, "head": head})
    torch.manual_seed(0)
    model = ultralytics.YOLO("tiny.yaml", task=task)
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    if task != "classify":
        for scores in model.model.model[-1].cv3:
            scores[-1].bias.data[:] = -1.8
        for boxes in model.model.model[-1].cv2:
            boxes[-1].bias.data[:] = torch.linspace(0, -8, 16).repeat(4)
    model.model.train()(torch.tensor(np.stack([scene(i, (SIZE, SIZE)) for i in range(8)])).permute(0, 3, 1, 2) / 255)
    model.save("tiny.pt")
    return ultralytics.YOLO("tiny.pt")


def write_dataset(model):
    for seed in range(8):
        (result,) = model.predict(scene(seed), imgsz=SIZE, rect=False, max_det=5)
        folder = f"val/{seed % 2}" if model.task == "classify" else "images"
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"set/{folder}/{seed}.png", scene(seed))
        if model.task == "pose":
            result.keypoints.data = result.keypoints.data.cpu().clamp(torch.tensor(0), torch.tensor([120, 90, 1]))
        if model.task != "classify":
            result.save_txt(f"set/labels/{seed}.txt")
    if model.task == "classify":
        Path("set/train").symlink_to("val")
        return str(Path("set").resolve())
    ultralytics.utils.YAML.save("set/data.yaml", {"train": "images", "val": "images", "nc": 2, "kpt_shape": [3, 3]})
    return str(Path("set/data.yaml").resolve())


def write_video():
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (120, 90))
    for shift in range(3):
        video.write(np.roll(scene(20), shift, 1))
    video.release()
    return "clip.avi"


def assert_same_results(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.names == other.names and one.orig_shape == other.orig_shape and len(other) > 0
        for part in "boxes", "obb", "keypoints", "probs":
            if getattr(other, part) is not None:
                expected = getattr(other, part).data.cpu()
                np.testing.assert_allclose(getattr(one, part).data.cpu(), expected, atol=5e-3, rtol=2e-3)
        if other.masks is not None:
            assert (one.masks.data.cpu() != other.masks.data.cpu()).float().mean() < 1e-3


def scores(model, data, **settings):
    return model.val(data=data, plots=False, workers=0, **settings).results_dict


@pytest.mark.parametrize("task", HEADS)
def test_an_exported_model_predicts_tracks_and_validates_as_its_onnx_does(task):
    model = seeded_model(task)
    data = write_dataset(model)
    path = pacenote.ultralytics.export(model, data, imgsz=SIZE, precision="fp32", allow_tf32=False, max_trials=1)
    assert path == Path("tiny.plan") and not Path("tiny.onnx").exists()
    ours = pacenote.ultralytics.load(path)
    theirs = ultralytics.YOLO(model.export(format="onnx", imgsz=SIZE, simplify=False), task=task)
    assert isinstance(ours, ultralytics.YOLO) and ours.task == task and ours.names == model.names

    frames = [scene(20), scene(21, (200, 77))]
    assert_same_results(ours.predict(frames, max_det=5), theirs.predict(frames, max_det=5, device="cpu"))
    expected = scores(theirs, data, imgsz=SIZE, device="cpu")
    assert scores(ours, data) == pytest.approx(expected, abs=0.005) and expected["fitness"] > 0.1
    if task != "classify":
        tracked = [
            list(m.track(write_video(), stream=True, conf=0.25, max_det=5, tracker="bytetrack.yaml"))
            for m in (ours, theirs)
        ]
        assert_same_results(*tracked)
        assert len(tracked[0]) == 3 and (tracked[0][-1].boxes or tracked[0][-1].obb).is_track


def test_a_dynamic_engine_takes_rectangles_and_larger_batches_than_its_own():
    model = seeded_model("detect")
    profile = pacenote.Profile(*({"images": shape} for shape in [(1, 3, 32, 32), (1, 3, 96, 96), (2, 3, 128, 128)]))
    options = {"profiles": [profile], "precision": "fp32", "allow_tf32": False, "max_trials": 1}
    ours = pacenote.ultralytics.load(pacenote.ultralytics.export("tiny.pt", imgsz=SIZE, dynamic=True, **options))
    frames = [scene(seed, (80, 120)) for seed in range(3)]
    assert_same_results(ours.predict(frames, max_det=5), model.predict(frames, imgsz=SIZE, max_det=5, device="cpu"))
    with pytest.raises(pacenote.Error, match="exported for the task 'detect'"):
        pacenote.ultralytics.load("tiny.plan", task="pose")
    with pytest.raises(pacenote.Error, match="already exported"):
        pacenote.ultralytics.export(ours)


def test_the_example_runs(monkeypatch, capsys):
    data = write_dataset(seeded_model("detect"))
    monkeypatch.setattr(sys, "argv", ["", "tiny.pt", data, write_video(), f"--imgsz={SIZE}", "--seconds=0.5"])
    runpy.run_path(str(ROOT / "examples" / "track_with_yolo.py"))
    printed = capsys.readouterr().out
    assert float(printed.partition("mAP50-95: ")[2].split()[0]) > 0.1 and printed.count("Tracks: [") == 3


@pytest.mark.skipif(not (SHARED / "models" / "yolo26n.onnx").exists(), reason="needs ../shared")
@pytest.mark.parametrize("settings", [{}, {"classes": [0], "conf": 0.4}])
def test_a_trained_detector_finds_the_same_boxes(settings, trained):
    pictures = sorted((SHARED / "coco128" / "images").rglob("*.jpg"))[4:7]
    ours, theirs = (model.predict(pictures[:1] if settings else pictures, **settings) for model in trained)
    assert_same_results(ours, theirs)


@pytest.fixture(scope="module")
def trained():
    model = SHARED / "models" / "yolo26n.onnx"
    return pacenote.ultralytics.load(pacenote.build(model, allow_tf32=False)), ultralytics.YOLO(model)
