"""The program, and a toy detector whose right answers are known: it finds 8x8 cells that are red, green or blue."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("PACENOTE", ROOT / "build" / "pacenote")).resolve()
SHARED = ROOT.parent / "shared"


def run(*words, status=0, through=()):
    result = subprocess.run([*through, PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def detect(engine, *words, through=()):
    """The exported detections, by file name."""
    exported = Path("exported.json")
    run("detect", engine, *words, f"--exportDetections={exported}", through=through)
    found = {}
    for detection in json.loads(exported.read_text()):
        found.setdefault(detection["file_name"], []).append(detection)
    return found


def table(detections):
    return np.array([[*one["bbox"], one["score"], one["category_id"]] for one in detections])


def write_toy_detector(path, batch=1):
    """A classic head over a 64x64 input. A cell's box is 12 pixels wide, so neighbours overlap by 0.2."""
    y, x = np.mgrid[4:64:8, 4:64:8].reshape(2, 64)
    constants = {
        "boxes": np.tile(np.stack([x, y, np.full(64, 12), np.full(64, 12)]).astype("f"), (batch, 1, 1)),
        "weights": np.tile((2 * np.eye(3, dtype="f") - 1)[..., None, None] / 64, (1, 1, 8, 8)),
        "shape": np.array([batch, 3, 64]),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["images", "weights"], ["purity"], strides=[8, 8]),
            helper.make_node("Relu", ["purity"], ["cells"]),
            helper.make_node("Reshape", ["cells", "shape"], ["scores"]),
            helper.make_node("Concat", ["boxes", "scores"], ["output0"], axis=1),
        ],
        "toy",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (batch, 3, 64, 64))],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, (batch, 7, 64))],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"task": "detect", "names": "{0: 'red', 1: 'green', 2: 'blue'}"})
    onnx.save(model, path)
    return path


def write_fixed_detector(rows, *flags, through=(), **metadata):
    """An engine for 64x64 pictures whose output is `rows`, whatever they show."""
    shape = ",".join(map(str, rows.shape))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        fixed (float[1,3,64,64] images) => (float[1,{shape}] found) {{
            least = ReduceMin<keepdims = 0>(images)
            found = Max(rows, least)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([rows]), "rows"))
    helper.set_model_props(model, metadata)
    onnx.save(model, "fixed.onnx")
    run("build", "fixed.onnx", "--saveEngine=fixed.plan", *(flags or ["--backend=cpu"]), through=through)
    return "fixed.plan"


def scene(seed, width=128, height=96):
    """RGB blotches of many colours."""
    random = np.random.default_rng(seed)
    patches = random.integers(0, 256, (8, 8, 3)) * (random.random((8, 8, 3)) < 0.5)
    return patches[np.arange(height) * 8 // height][:, np.arange(width) * 8 // width].astype(np.uint8)


def one_red_cell():
    """128x96, so scaled by a half and moved down by 8. Its box is 28, 12 to 52, 36."""
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[16:32, 32:48, 0] = 255
    return pixels
