#!/usr/bin/env python3
"""Write starting inputs for a fuzzer: seeds.py onnx|engine|route FOLDER"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "onnx"))

import conformance
from peer import parse
from runner import PACENOTE

ROUTES = [
    "-fuse=on -layout=[nchw|nhwc] -tile=[1|2|64]",
    "-tile@/stem/Conv=[8|16] -layout=nhwc",
    "\ufeff# a file\r\n-fuse=[on|off]\t-tile=4\n",
    '{"tuner_options": [{"option": "-a", "allowed_values": "-a=[on|off]", "default_value": "on"}]}',
]
ENGINE_MODEL = """g (float[N, 2, 4, 4] x) => (float[N, 2, 2, 2] y, int64[4, ?] z) <float[2, 2, 1, 1] w = {1, 2, 3, 4}> {
    c = Conv (x, w) r = Relu (c) s = Softmax (r)
    y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (s) z = NonZero (y)
}"""


def write_models(folder: Path) -> None:
    """One conformance case for each combination of operator, attributes and inputs."""
    for case in conformance.collect("^(?!.*_expanded)"):
        node = case.model.graph.node[0]
        name = "-".join([node.op_type, str(len(node.input)), *(attribute.name for attribute in node.attribute)])
        inputs = [conformance.as_array(value) for value in case.data_sets[0][0]]
        content = conformance.with_constant_settings(case.model, inputs).SerializeToString()
        if len(content) < 3000:
            (folder / name).write_bytes(content)


def write_engines(folder: Path) -> None:
    fixed = ["--shapes=x:1x2x4x4"]
    ranged = ["--minShapes=x:1x2x4x4", "--optShapes=x:2x2x4x4", "--maxShapes=x:40x2x4x4"]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as model:
        Path(model.name).write_bytes(parse(ENGINE_MODEL).SerializeToString())
        for name, flags in {"fixed": fixed, "ranged": ranged}.items():
            command = [str(PACENOTE), "build", model.name, f"--saveEngine={folder / name}", *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def write_routes(folder: Path) -> None:
    for number, text in enumerate(ROUTES):
        (folder / str(number)).write_text(text)


if __name__ == "__main__":
    target, corpus = sys.argv[1], Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    {"onnx": write_models, "engine": write_engines, "route": write_routes}[target](corpus)
