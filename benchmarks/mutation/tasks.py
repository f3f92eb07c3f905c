"""Trained models, samples for them, and what it means for each one's result to change."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Array = NDArray[Any]
Sample = dict[str, Array]
Outputs = list[list[Array]]  # By sample.
ROOT = Path(__file__).resolve().parents[2]
PORTRAIT = Path("/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg")
PROSE = re.findall(r"[A-Za-z]+", (ROOT / "LICENSE").read_text())


@dataclass
class Task:
    kind: str
    path: Path
    sample: Callable[[int], Sample]
    changed: Callable[[Outputs, Outputs], bool]  # From the right outputs and the others.
    count: int = 8  # The gate sees the even samples below twice this, and the task is scored on the odd ones.
    constants: Sample = field(default_factory=dict)


def planes(picture: Image.Image) -> Array:
    return np.atleast_3d(np.asarray(picture, np.float32)).transpose(2, 0, 1)[None]


def corners(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], 1)


def cells(side: int, stride: int) -> Array:
    return np.mgrid[: side // stride, : side // stride].reshape(2, -1).T[:, ::-1]


def rows_of(boxes: Array, scores: Array) -> Array:
    return np.column_stack([boxes, scores.max(1), scores.argmax(1)])


def yolox_rows(outputs: list[Array]) -> Array:
    raw = outputs[0][0]
    grid = np.concatenate([np.column_stack([cells(416, s), np.full((416 // s) ** 2, s)]) for s in (8, 16, 32)])
    boxes = corners((raw[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(raw[:, 2:4]) * grid[:, 2:])
    return rows_of(boxes, raw[:, 4:5] * raw[:, 5:])


def yunet_rows(outputs: list[Array]) -> Array:
    levels = []
    for level, stride in enumerate((8, 16, 32)):
        face, objectness, box = (outputs[3 * part + level][0] for part in range(3))
        boxes = corners((box[:, :2] + cells(256, stride)) * stride, np.exp(box[:, 2:]) * stride)
        levels.append(rows_of(boxes, np.sqrt(np.maximum(face * objectness, 0))))
    return np.concatenate(levels)


def has_partner(row: Array, others: Array) -> bool:
    others = others[(others[:, 5] == row[5]) & (others[:, 4] >= 0.25)]
    shared = np.maximum(np.minimum(row[2:4], others[:, 2:4]) - np.maximum(row[:2], others[:, :2]), 0).prod(1)
    union = (row[2:4] - row[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1) - shared
    return bool((shared >= 0.75 * union).any())


def detections_change(decode: Callable[[list[Array]], Array]) -> Callable[[Outputs, Outputs], bool]:
    """A box that scores 0.35 on one side has none of its class from 0.25 up, with an IoU of 0.75, on the other."""

    def changed(right: Outputs, other: Outputs) -> bool:
        pairs = [(decode(a), decode(b)) for a, b in zip(right, other, strict=True)]
        sides = [side for a, b in pairs for side in ((a, b), (b, a))]
        return any(not has_partner(row, b) for a, b in sides for row in a[a[:, 4] >= 0.35])

    return changed


def answer_changes(answer: Callable[[Array], Any]) -> Callable[[Outputs, Outputs], bool]:
    return lambda right, other: any(answer(a[0]) != answer(b[0]) for a, b in zip(right, other, strict=True))


def mask_changes(right: Outputs, other: Outputs) -> bool:
    a, b = (np.array([outputs[0] for outputs in side]) > 0.3 for side in (right, other))
    return bool((a & b).sum() < 0.95 * (a | b).sum())


def picture_changes(right: Outputs, other: Outputs) -> bool:
    """A picture differs by more than two levels in 255, as a root mean square: a PSNR below 42 dB."""
    return any(not np.mean((a[0] - b[0]) ** 2) <= (2 / 255) ** 2 for a, b in zip(right, other, strict=True))


def neighbour_changes(right: Outputs, other: Outputs) -> bool:
    def neighbours(side: Outputs) -> Array:
        vectors = np.array([outputs[0][0].mean(0) for outputs in side])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.argmax(vectors @ vectors.T - 2 * np.eye(len(side)), 1)  # type: ignore[no-any-return]

    return bool((neighbours(right) != neighbours(other)).any())


def digit(number: int) -> Sample:
    random = np.random.default_rng(number)
    picture = Image.new("L", (28, 28))
    font = ImageFont.load_default(int(random.integers(20, 28)))
    ImageDraw.Draw(picture).text(tuple(random.uniform(12, 16, 2)), str(number // 2 % 10), 255, font, "mm")
    return {"Input3": planes(picture.rotate(random.uniform(-20, 20), Image.Resampling.BILINEAR)) / 255}


def source_file(number: int) -> Sample:
    """The start and end of a file of this project or of Python's library."""
    groups = [
        sorted(ROOT.glob(pattern)) for pattern in ("docs/*.md", "src/*/*.cpp", "src/*/CMakeLists.txt", "scripts/*")
    ]
    groups.append(sorted(Path(json.__file__).parents[1].glob("*.py")))
    group = groups[number // 2 % len(groups)]
    content = list(group[number % len(group)].read_bytes().strip())
    padding = [256] * max(0, 1024 - len(content))
    return {"bytes": np.array([content[:1024] + padding + padding + content[-1024:]], np.int32)}


def sound(number: int) -> Sample:
    """36 ms of a sung vowel over noise, or of the noise alone."""
    random = np.random.default_rng(number)
    pitch, formants = random.uniform(90, 240), random.uniform([300, 900, 2300], [800, 2100, 3000])
    harmonics = pitch * np.arange(1, 30)
    gains = (1 / (1 + ((harmonics[:, None] - formants) / 90) ** 2) / [1, 2, 5]).sum(1)
    vowel = gains @ np.sin(2 * np.pi * harmonics[:, None] * np.arange(576) / 16000) * (number % 8 > 1)
    wave = 0.3 * vowel + random.normal(0, 0.003, 576)
    return {"input": wave[None].astype("f"), "state": random.normal(0, 0.3, (2, 1, 128)).astype("f")}


def tasks(models: Path, images: Path) -> dict[str, Task]:
    photographs = sorted(images.rglob("*.jpg"))
    vocabulary = json.loads(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).read_bytes())

    def photo(number: int, *size: int) -> Image.Image:
        return Image.open(photographs[number * 7 % len(photographs)]).convert("RGB").resize((size[0], size[-1]))

    def faces(number: int, *size: int) -> Array:
        random, picture = np.random.default_rng(number), photo(number, *size)
        for side in sorted(random.uniform(30, 200, 3).astype(int), reverse=True):
            x, y = random.integers(0, np.array(picture.size) - side)
            picture.paste(Image.open(PORTRAIT).resize((int(side * 0.85), int(side))), (int(x), int(y)))
        return planes(picture)

    def sign(number: int) -> Sample:
        random, picture = np.random.default_rng(number), photo(number, 224, 160).point(lambda level: 128 + level // 2)
        for y in (10, 60, 110):
            font = ImageFont.load_default(int(random.integers(12, 34)))
            ImageDraw.Draw(picture).text((int(random.integers(40)), y), " ".join(random.choice(PROSE, 2)), 0, font)
        return {"x": planes(picture) / 58 - 2}

    def sentence(number: int) -> Sample:
        known = [vocabulary["model"]["vocab"].get(word.lower(), 100) for word in PROSE[number * 40 :][:22]]
        ids = np.array([[101, *known, 102]])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    return {
        "mnist": Task("Digits", models / "mnist.onnx", digit, answer_changes(np.argmax), 32),
        "magika": Task("File types", models / "magika_standard_v3_3.onnx", source_file, answer_changes(np.argmax), 16),
        "silero": Task(
            "Voice activity",
            models / "silero_vad.onnx",
            sound,
            answer_changes(lambda speech: speech.item() > 0.5),
            32,
            {"sr": np.array(16000)},
        ),
        "ultraface": Task(
            "Faces, two outputs",
            models / "ultraface_rfb_320.onnx",
            lambda number: {"input": (faces(number, 320, 240) - 127) / 128},
            detections_change(lambda outputs: rows_of(outputs[1][0], outputs[0][0, :, 1:])),
        ),
        "yunet": Task(
            "Faces, twelve outputs",
            models / "yunet_n_dynamic.onnx",
            lambda number: {"input": faces(number, 256)[:, ::-1]},
            detections_change(yunet_rows),
        ),
        "ppocr": Task("Text mask", models / "ppocrv3_det_en.onnx", sign, mask_changes),
        "yolox": Task(
            "Objects, raw grids",
            models / "yolox_nano.onnx",
            lambda number: {"images": planes(photo(number, 416))[:, ::-1]},
            detections_change(yolox_rows),
        ),
        "espcn": Task(
            "Super-resolution",
            models / "super_resolution_espcn.onnx",
            lambda number: {"input": planes(photo(number, 224).convert("L")) / 255},
            picture_changes,
            2,
        ),
        "yolo26n": Task(
            "Objects, end to end",
            models / "yolo26n.onnx",
            lambda number: {"images": planes(photo(number, 640)) / 255},
            detections_change(lambda outputs: outputs[0][0]),
        ),
        "minilm": Task(
            "Sentence embeddings",
            Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
            sentence,
            neighbour_changes,
        ),
    }
