"""Whole trained models against ONNX Runtime. Each skips where its file is absent.

scripts/test exports the pretrained ones into build/pretrained, or $PACENOTE_PRETRAINED. Run with -s to see the errors.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from peer import expected_outputs
from PIL import Image
from runner import BACKENDS, ROOT

SHARED = Path(os.environ.get("PACENOTE_SHARED", ROOT.parent / "shared"))
PRETRAINED = Path(os.environ.get("PACENOTE_PRETRAINED", ROOT / "build" / "pretrained"))
STOCK_PHOTOGRAPH = "/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg"


def photo(height, width, scale=1 / 255, batch=1):
    cv2 = pytest.importorskip("cv2")
    paths = sorted((SHARED / "coco128").rglob("*.jpg"))[:batch]
    if not paths:
        pytest.skip("there are no sample photographs")
    pixels = np.stack([cv2.resize(cv2.imread(str(path)), (width, height))[..., ::-1] for path in paths])
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) * scale, "f4")


def portrait(height, width, batch=1):
    """From the stock photograph, so that it needs nothing from outside."""
    picture = np.asarray(Image.open(STOCK_PHOTOGRAPH).resize((width, height)), "f4").transpose(2, 0, 1) / 255
    return np.stack([picture, picture[..., ::-1]][:batch])


def lettering():
    cv2 = pytest.importorskip("cv2")
    page = cv2.putText(np.full((160, 224, 3), 255, "u1"), "Left 4 long", (15, 90), cv2.FONT_HERSHEY_SIMPLEX, 1, 0, 2)
    return (page.transpose(2, 0, 1)[None] / 64 - 2).astype("f4")


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype("f4")


def tokens(batch, length):
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return [ids, np.broadcast_to(np.arange(length) < length - 5, ids.shape).astype("i8"), np.zeros_like(ids)]


MODELS = {
    "magika_standard_v3_3": lambda: [np.random.default_rng(0).integers(0, 257, (2, 2048), "i4")],
    "mnist": lambda: [noise(1, 1, 28, 28) + 0.5],
    "ppocrv3_det_en": lambda: [lettering()],
    "silero_vad": lambda: [noise(1, 576), noise(2, 1, 128), np.array(16000)],
    "super_resolution_espcn": lambda: [photo(224, 224)[:, :1]],
    "ultraface_rfb_320": lambda: [photo(240, 320)],
    "yolo11n_320_int8_dynamic": lambda: [photo(320, 320)],
    "yolo26n": lambda: [photo(640, 640)],
    "yolov8n_320_int8_qdq": lambda: [photo(320, 320)],
    "yolox_nano": lambda: [photo(416, 416, 1)],
    "yunet_n_dynamic": lambda: [photo(96, 160, 1, batch=2)],
    "bert": lambda: tokens(1, 128),
    "detr": lambda: [portrait(480, 640)],
    "minilm": lambda: tokens(2, 37),
    "resnet50": lambda: [portrait(224, 224, batch=2)],
    "vit": lambda: [portrait(224, 224)],
    "whisper_encoder": lambda: [noise(1, 80, 3000)],
}
TOO_LARGE_FOR_THE_EVALUATOR = {"bert", "detr", "resnet50", "vit", "whisper_encoder"}


@pytest.mark.parametrize(
    "runner, name",
    [
        (backend, name)
        for backend in BACKENDS
        for name in MODELS
        if backend != "reference" or name not in TOO_LARGE_FOR_THE_EVALUATOR
    ],
    indirect=["runner"],
)
def test_model_matches_onnx_runtime(runner, name):
    paths = [path for folder in (SHARED / "models", PRETRAINED) if (path := folder / f"{name}.onnx").exists()]
    if not paths:
        pytest.skip(f"{name}.onnx is absent")
    inputs = MODELS[name]()
    result = runner.run(paths[0], inputs)
    assert result.status == "compiled", result.detail
    for found, wanted in zip(result.outputs, expected_outputs(paths[0], inputs), strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if name == "yolo26n":  # Rows with nearly equal scores may swap places.
            found, wanted = found[:, :20], wanted[:, :20]
        # The floor is for maps of scores near 0, where ONNX Runtime's sigmoid is only accurate to about 1e-7.
        error = np.linalg.norm(found - wanted) / max(np.linalg.norm(wanted), 0.01 * np.sqrt(wanted.size))
        print(f"{name} on {runner.backend}: relative error {error:.1e}")
        # In an 8-bit model, a sum that rounds the other way moves a whole step, and later layers spread it.
        assert error < (4e-2 if "int8" in name else 1e-4)
