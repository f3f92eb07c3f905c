"""Random models with open sizes: one engine at many shapes, against ONNX Runtime."""

import os
import sys

import onnx
import pytest
from peer import model_of, session_of
from random_graphs import FAMILIES, random_case
from runner import PACENOTE, mismatch

sys.path.append(str(PACENOTE.parent / "python"))
pacenote = pytest.importorskip("pacenote._core", reason="the Python package was not built") and __import__("pacenote")

SEEDS = range(int(os.environ.get("PACENOTE_RANDOM_GRAPHS", "12")))


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def backend(request, tmp_path_factory):
    if request.param == "cuda":
        path = tmp_path_factory.mktemp("probe") / "m.onnx"
        onnx.save(model_of("(float[2] x) => (float[2] y) { y = Neg (x) }"), path)
        if pacenote.build(path).backend != "cuda":
            pytest.skip("there is no GPU")
    return request.param


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_one_engine_is_right_at_every_shape(tmp_path, backend, family, seed):
    case = random_case(family, seed)
    onnx.save(case.model, tmp_path / "m.onnx")
    profile = pacenote.Profile(*({"x": shape} for shape in case.range))
    engine = pacenote.build(tmp_path / "m.onnx", backend=backend, profiles=[profile], allow_tf32=False)
    session = session_of(case.model)
    for x in case.inputs(10):
        problem = mismatch(engine(x), session.run(None, {"x": x})[0], 1e-3, 2e-4)
        assert not problem, f"at {x.shape}: {problem}\n{[node.op_type for node in case.model.graph.node]}"
