"""Pictures, class names, labels and arrays as people save them give the plain file's result, or a message."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from detectors import PROGRAM, detect, one_red_cell, run, scene, write_fixed_detector
from PIL import Image

import pacenote


def skip_without_library(text):
    if "built without" in text:
        pytest.skip(text)


@pytest.fixture(scope="module")
def detector(toy_engine):
    return pacenote.Detector(toy_engine, min_score=0.01)


def assert_same(found, expected):
    assert len(expected.boxes) > 0
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"exif": exif}


@pytest.mark.parametrize(
    "name, mode, options",
    [
        ("a.webp", "RGB", {"lossless": True}),
        ("a.webp", "RGBA", {"lossless": True, **turned()}),
        ("a.bmp", "RGB", {}),
        ("a.bmp", "P", {}),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}),
        ("a.tiff", "RGBA", {}),
        ("a.tiff", "RGB", {"compression": "tiff_lzw", **turned()}),
        ("a.gif", "P", {}),
        ("a.ppm", "RGB", {}),
        ("a.png", "RGBA", turned()),
    ],
)
def test_a_picture_gives_its_pixels_from_its_file_and_through_pillow(detector, name, mode, options):
    picture = Image.fromarray(scene(1, 61, 50)).convert(mode)
    pixels = np.rot90(np.asarray(picture.convert("RGB")), -1 if "exif" in options else 0)
    if mode == "RGBA":
        picture.putalpha(100)
    picture.save(name, **options)
    skip_without_library(detector.detect_files(name)[0].error)
    assert_same(detector(name), detector(pixels))
    assert_same(detector(Image.open(name)), detector(pixels))
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3])
    assert name in detector.detect_files(name)[0].error


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_16_bit_grey_keeps_its_high_byte(toy_engine, name):
    detector = pacenote.Detector(toy_engine, min_score=0.01, preprocess="mean:0/255/255")
    levels = scene(2)[..., 0]
    Image.fromarray(levels.astype(np.uint16) * 256 + 77).save(name)
    skip_without_library(detector.detect_files(name)[0].error)
    assert_same(detector(name), detector(levels))
    assert_same(detector(Image.open(name)), detector(levels))


def test_whatever_is_skipped_is_named(toy_engine):
    Path("photos").mkdir()
    Image.fromarray(one_red_cell()).save("photos/a.png")
    for name in ("b.heic", "clip.mp4", "IMG_0001", "a.txt"):
        Path("photos", name).write_text("something")
    Path("photos/gone.jpg").symlink_to("nowhere")
    warnings = run("detect", toy_engine, "photos").stderr
    assert all(name in warnings for name in ("b.heic", "clip.mp4", "IMG_0001", "gone.jpg")) and "a.txt" not in warnings


@pytest.mark.parametrize(
    "name, text",
    [
        ("data.yaml", "path: pets  # here\r\nnames:\r\n  2: guinea pig\r\n  0: cat\r\n  1: 'dog'\r\n"),
        ("data.yml", "nc: 3\nnames: [cat, dog,\n  guinea pig]\n"),
        ("names.json", '\ufeff["cat", "dog", "guinea pig"]'),
        ("config.json", '{"id2label": {"0": "cat", "1": "dog", "2": "guinea pig"}, "layers": 6}'),
        ("index.json", '{"guinea pig": 2, "cat": 0, "dog": 1}'),
        ("names.txt", "cat\r\n\r\ndog \r\nguinea pig"),
        ("names.txt", "0 cat\n1 dog\n2 guinea pig\n"),
        ("names.csv", 'cat,dog,"guinea pig"\n'),
    ],
)
def test_class_names_are_read(toy_engine, name, text):
    Path(name).write_bytes(text.encode())
    try:
        assert pacenote.Detector(toy_engine, class_names=name).class_names == ["cat", "dog", "guinea pig"]
    except pacenote.Error as error:
        skip_without_library(str(error))
        raise


def test_class_names_may_be_a_table_by_number(toy_engine):
    assert pacenote.Detector(toy_engine, class_names={2: "c", 0: "a"}).class_names == ["a", "1", "c"]


@pytest.mark.parametrize(
    "name, content", [("a.yaml", b"train: x\n"), ("a.json", b'["cat", '), ("a.txt", b"caf\xe9\n"), ("a.json", b"{}")]
)
def test_a_file_with_no_usable_names_is_refused(toy_engine, name, content):
    Path(name).write_bytes(content)
    with pytest.raises(pacenote.Error, match=name):
        pacenote.Detector(toy_engine, class_names=name)


def labelled_picture(row):
    for folder in ("pets/valid/images", "pets/valid/labels"):
        Path(folder).mkdir(parents=True)
    Image.fromarray(one_red_cell()).save("pets/valid/images/a.png")
    Path("pets/valid/labels/a.txt").write_text(row)


RED_CELL = f"0 {40 / 128} {24 / 96} {24 / 128} {24 / 96}"


@pytest.mark.parametrize(
    "row, more",
    [
        (RED_CELL.replace(".", ","), ""),
        (RED_CELL + " 0.3 0.2 0.35 0.3", "kpt_shape: [2, 2]"),
        (RED_CELL + " 0.3 0.2 1 0 0 0", ""),
        (f"0 {28 / 128} {12 / 96} {52 / 128} {12 / 96} {40 / 128} {36 / 96}", ""),
    ],
    ids=["decimal commas", "key points", "key points with visibility", "polygon"],
)
def test_a_data_yaml_leads_to_pictures_and_labels(toy_engine, row, more):
    labelled_picture(row)
    Path("pets/data.yaml").write_text(f"train: ../train/images\nval: ../valid/images\n{more}")
    try:
        assert "mAP50-95 1.0000" in run("eval", toy_engine, "--data=pets/data.yaml").stdout
    except AssertionError as error:
        skip_without_library(str(error))
        raise


def test_long_rows_follow_the_model_or_are_explained(toy_engine):
    labelled_picture(RED_CELL + " 0.3 0.2 0.35 0.3")
    assert "read as polygons" in run("eval", toy_engine, "--data=pets").stderr
    rows = np.zeros((2000, 10))
    rows[0, :6] = 14, 14, 26, 26, 0.9, 0
    pose = write_fixed_detector(rows, task="pose", names="{0: 'a'}", args="{'nms': True}", end2end="False")
    assert "mAP50-95 1.0000" in run("eval", pose, "--data=pets").stdout


@pytest.mark.parametrize("classes, count", [((0, 1, 2), 3), ((3, 7, 12), 13), ((2, 6, 11), 12)])
def test_category_ids_with_gaps_follow_the_number_of_classes(classes, count):
    rows = np.zeros((4 + count, 84))
    for i, label in enumerate(classes):
        rows[:4, i], rows[4 + label, i] = (10 + 20 * i, 10, 16, 16), 0.9
    boxes = [{"image_id": "1", "category_id": n, "bbox": [2 + 20 * i, 2, 16, 16]} for i, n in enumerate((3, 7, 12))]
    categories = [{"id": n, "name": f"part {n}"} for n in (3, 7, 12)]
    truth = {"images": [{"id": 1, "file_name": "a.png"}], "categories": categories, "annotations": boxes}
    Path("truth.json").write_text(json.dumps(truth))
    Image.new("RGB", (64, 64)).save("a.png")
    done = run("eval", write_fixed_detector(rows), "a.png", "--labels=truth.json")
    assert "mAP50-95 1.0000" in done.stdout and f"category 12 counts as class {classes[2]}" in done.stderr


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_suppression_sees_every_row(backend):
    rows = np.zeros((5, 1344))
    for row in range(1300):
        rows[:, row] = 4 + row // 20 % 8 * 7, 4 + row // 160 * 7, 4, 4, 0.9 - row / 2000
    through = [PROGRAM.parent / "emulate"] if backend == "cuda" else []
    if through and not (PROGRAM.parent / "libcuda_emulator.so").exists():
        pytest.skip("there is no emulated GPU")
    engine = write_fixed_detector(rows, "--head=classic", f"--backend={backend}", through=through)
    Image.new("RGB", (64, 64)).save("a.png")
    assert len(detect(engine, "a.png", through=through)["a.png"]) == 65


def build_on(type_name, data, status):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g ({type_name}[1,2] x) => (float[1,2] y) {{ y = Cast<to=1>(x) }}'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    return run("build", "m.onnx", "--backend=cpu", f"--data={data}", "--saveEngine=m.plan", status=status)


@pytest.mark.parametrize("type_name, value", [("uint8", 256), ("uint8", -1), ("int32", 2**31), ("float16", 1e5)])
def test_a_sample_beyond_its_type_is_refused(type_name, value):
    np.save("x.npy", np.array([[1, 2], [3, value]]))
    assert f"x.npy holds {value:.0f}" in build_on(type_name, "x.npy", 1).stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_text_in_an_npz_is_ignored_and_damage_is_not(save):
    save("x.npz", np.arange(600.0).reshape(300, 2), names=["a", "b"], notes=np.array([{}]))
    assert "on 300 samples" in build_on("float", "x.npz", 0).stdout
    content = bytearray(Path("x.npz").read_bytes())
    content[len(content) * 3 // 4] ^= 1
    Path("x.npz").write_bytes(content)
    assert "Cannot read x.npz" in build_on("float", "x.npz", 1).stderr
