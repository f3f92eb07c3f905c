"""`pacenote eval` against pycocotools, and `pacenote compare`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from detectors import SHARED, detect, run, scene
from PIL import Image


def printed_map(text):
    words = text.splitlines()[-1].split()
    return float(words[1]), float(words[3])


def write_labelled_scenes(engine, crowds):
    """Labels are the detections, moved about and thinned out. Returns a COCO file's content and the detections."""
    random = np.random.default_rng(0)
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for number in range(12):
        Image.fromarray(scene(number)).save(f"images/{number}.png")
    found = [one for boxes in detect(engine, "images").values() for one in boxes]
    annotations = []
    for one in found:
        if one["image_id"] == 3 or random.random() > one["score"] + 0.2 or min(one["bbox"][2:]) < 10:
            continue
        x, y, w, h = (one["bbox"] + random.normal(0, 1.2, 4)).tolist()
        crowd = int(crowds and random.random() < 0.1)
        annotations.append(one | {"id": len(annotations) + 1, "bbox": [x, y, w, h], "area": w * h, "iscrowd": crowd})
        with open(f"labels/{one['image_id']}.txt", "a") as file:
            print(one["category_id"], (x + w / 2) / 128, (y + h / 2) / 96, w / 128, h / 96, file=file)
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(12)]
    return {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": i} for i in range(3)],
    }, found


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_map_agrees_with_pycocotools(toy_engine, kind):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    content, found = write_labelled_scenes(toy_engine, crowds=kind == "coco")
    Path("truth.json").write_text(json.dumps(content))
    truth = coco.COCO("truth.json")
    judge = cocoeval.COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert 0.1 < judge.stats[0] < 0.9
    flags = ["--labels=truth.json"] if kind == "coco" else []
    loose, strict = printed_map(run("eval", toy_engine, "--data=images", *flags).stdout)
    assert (strict, loose) == pytest.approx(tuple(judge.stats[:2]), abs=2e-4)


def test_eval_without_labels_says_where_they_go(toy_engine):
    Image.fromarray(scene(0)).save("a.png")
    assert "--labels" in run("eval", toy_engine, "--data=.", status=1).stderr


def test_compare_shows_route_speed_and_accuracy(toy_engine, toy_model):
    write_labelled_scenes(toy_engine, crowds=False)
    run("build", toy_model, "--backend=cpu", "--setBuildRoute=-merge_maps=off", "--saveEngine=other.plan")
    text = run("compare", toy_engine, "other.plan", "--data=images", "--duration=0", "--warmUp=0").stdout
    for words in ("-merge_maps", "times as fast", "mAP50-95", "output0/boxes", "B agrees with A"):
        assert words in text
    assert "two engines" in run("compare", toy_engine, status=1).stderr


@pytest.mark.skipif(not (SHARED / "coco128").exists(), reason="../shared/coco128 is absent")
def test_yolo26n_keeps_its_map_on_coco128():
    pytest.importorskip("pycocotools")
    images = SHARED / "coco128" / "images"
    run("build", SHARED / "models" / "yolo26n.onnx", "--saveEngine=yolo.plan")
    detect("yolo.plan", images)
    scored = subprocess.check_output([sys.executable, SHARED / "tools" / "coco128_map.py", "exported.json"], text=True)
    assert printed_map(scored)[1] == pytest.approx(0.4840, abs=0.003)
    assert printed_map(run("eval", "yolo.plan", f"--data={images}").stdout) == pytest.approx(
        printed_map(scored), abs=1e-3
    )
