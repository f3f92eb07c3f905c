"""`pacenote detect`, on pictures as people have them."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from detectors import PROGRAM, detect, one_red_cell, run, scene, table, write_toy_detector
from PIL import Image, ImageOps


def test_a_box_comes_back_in_the_pictures_own_pixels(toy_engine):
    Image.fromarray(one_red_cell()).save("0042.png")
    (found,) = detect(toy_engine, "0042.png")["0042.png"]
    assert (found["image_id"], found["category_id"], found["bbox"]) == (42, 0, [28, 12, 24, 24])
    assert found["score"] == pytest.approx(1, abs=1e-4)
    assert "0042.png: 1 red" in run("detect", toy_engine, "0042.png").stdout
    assert (
        "0042.png: 1 c" in run("detect", toy_engine, "0042.png", "--classNames=a,b,c", "--preprocess=order:bgr").stdout
    )


def test_every_kind_of_image_reads_as_pillow_reads_it(toy_engine):
    kinds, plain = Path("kinds"), Path("plain")
    (kinds / "nested").mkdir(parents=True)
    image = Image.fromarray(scene(1, 101, 77))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        image.save(kinds / f"exif{orientation}.jpg", exif=exif)
    image.save(kinds / "exif.png", exif=exif)
    image.save(kinds / "nested" / "progressive.JPEG", progressive=True)
    image.save(kinds / "really_png.jpg", format="PNG")
    image.convert("CMYK").save(kinds / "cmyk.jpg")
    image.convert("P").save(kinds / "palette.png", transparency=0)
    for mode in ("L", "LA", "RGBA", "1"):
        image.convert(mode).save(kinds / f"{mode}.png")
    image.convert("L").save(kinds / "grey.jpg")
    image.resize((1, 1)).save(kinds / "dot.png")
    image.resize((999, 2)).save(kinds / "strip.png")
    cv2.imwrite(str(kinds / "deep.png"), np.asarray(image)[..., ::-1].astype(np.uint16) * 257)
    names = [path.relative_to(kinds) for path in kinds.rglob("*.*")]
    for name in names:
        (plain / name).parent.mkdir(parents=True, exist_ok=True)
        ImageOps.exif_transpose(Image.open(kinds / name)).convert("RGB").save(plain / name, format="PNG")
    (kinds / "notes.txt").write_text("stray")

    every_cell = ("--minScore=0", "--preprocess=mean:0/60/60")  # Grey then looks red.
    actual, expected = detect(toy_engine, kinds, *every_cell), detect(toy_engine, plain, *every_cell)
    assert set(actual) == {str(name) for name in names}
    for name in actual:
        rows = [table(sorted(found[name], key=lambda one: one["bbox"]))[:, :5] for found in (actual, expected)]
        np.testing.assert_allclose(*rows, atol=0.02, err_msg=name)


@pytest.mark.parametrize("size", [(64, 48), (128, 128), (37, 23), (333, 500), (1280, 720)])
def test_resizing_agrees_with_opencv(toy_engine, size):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8) // np.uint8([1, 4, 4])
    Image.fromarray(pixels).save("big.png")
    Image.fromarray(cv2.resize(pixels, (64, 64))).save("small.png")
    found = detect(toy_engine, "big.png", "small.png", "--preprocess=fit:stretch")
    np.testing.assert_allclose(table(found["big.png"])[:, 4], table(found["small.png"])[:, 4], atol=5e-4)


def test_bad_images_are_named_and_skipped(toy_engine):
    Image.fromarray(scene(2)).save("good.jpg")
    Path("cut.jpg").write_bytes(Path("good.jpg").read_bytes()[:900])
    Path("empty.png").touch()
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    result = run("detect", toy_engine, ".")
    assert "3 skipped" in result.stdout
    for words in ("cut.jpg: it is a damaged", "empty.png: it is empty", "60000x60000, and the limit is 100 million"):
        assert words in result.stderr
    assert "None of the images" in run("detect", toy_engine, "cut.jpg", status=1).stderr


def test_saved_pictures_keep_their_folders_and_never_replace_an_original(toy_engine):
    for folder in ("in/a", "in/b"):
        Path(folder).mkdir(parents=True)
        Image.fromarray(one_red_cell()).save(f"{folder}/1.png")
    found = detect(toy_engine, "in", "--saveImages=out")
    assert [boxes[0]["image_id"] for boxes in found.values()] == ["a/1.png", "b/1.png"]
    drawn = np.asarray(Image.open("out/b/1.png"))
    assert drawn[35, 30].any() and (drawn[2:12, 28:] == 255).all(axis=2).any() and not drawn[40:].any()
    assert "would write over" in run("detect", toy_engine, "in", "--saveImages=in/a/..", status=1).stderr
    assert (np.asarray(Image.open("in/a/1.png")) == one_red_cell()).all()


def test_stages_are_timed_at_a_frame_rate(toy_engine):
    Image.fromarray(scene(3)).save("a.jpg")
    text = run("detect", toy_engine, "a.jpg", "--frameRate=200", "--warmUp=0", "--duration=0").stdout
    for row in ("decode", "preprocess", "copy", "engine", "postprocess", "frame to boxes", "At 200 frames a second"):
        assert f"\n{row}" in text


@pytest.mark.parametrize("device", ["real", "emulated"])
def test_the_gpu_pipeline_equals_the_hosts(toy_engine, device):
    through = [PROGRAM.parent / "emulate"] if device == "emulated" else []
    if not (PROGRAM.parent / "libcuda_emulator.so" if through else Path("/dev/nvidiactl")).exists():
        pytest.skip(f"there is no {device} GPU")
    model = write_toy_detector("two.onnx", batch=2)
    run("build", model, "--backend=cuda", "--noTF32", "--saveEngine=gpu.plan", through=through)
    for seed, size in enumerate([(128, 96), (128, 96), (31, 77), (900, 700), (64, 64)]):
        Image.fromarray(scene(seed, *size)).save(f"{seed}.png")
    text = run("detect", "gpu.plan", "0.png", "--timeStages", "--duration=0", through=through).stdout
    assert "processed on the GPU" in text
    actual = detect("gpu.plan", ".", "--nmsOverlap=0", through=through)
    expected = detect(toy_engine, ".", "--nmsOverlap=0")
    assert len(expected) == 5 and expected != detect(toy_engine, ".")
    for name in expected:
        np.testing.assert_allclose(table(actual[name])[:3, 4], table(expected[name])[:3, 4], atol=1e-4)
    actual, expected = detect("gpu.plan", ".", through=through), detect(toy_engine, ".")
    for name in expected:
        rows = [table(sorted(found[name], key=lambda one: one["bbox"])) for found in (actual, expected)]
        np.testing.assert_allclose(*rows, atol=1e-3, err_msg=name)
