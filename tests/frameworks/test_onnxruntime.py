import json
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from built import PACKAGE, ROOT, needs_provider

import pacenote

pytestmark = [needs_provider, pytest.mark.usefixtures("cached_engines")]
OURS, THEIRS = "PacenoteExecutionProvider", "CPUExecutionProvider"


def write_model(signature, body, path="model.onnx", **weights):
    header = '<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
    onnx.save(model, path)
    return path


def dense(rows="N"):
    return write_model(f"(float[{rows}, 32] x) => (float[{rows}, 32] y)", "a = MatMul(x, w) y = Tanh(a)", w=(32, 32))


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f") / 4


def check(model, feeds, **options):
    """Compares with ONNX Runtime's own provider. Gives the providers of the nodes that the last call ran."""
    profiled = onnxruntime.SessionOptions()
    profiled.enable_profiling = True
    session = pacenote.onnxruntime.session(model, profiled, allow_tf32=False, **options)
    session.disable_fallback()
    peer = onnxruntime.InferenceSession(model, providers=[THEIRS])
    for feed in feeds:
        for actual, expected in zip(session.run(None, feed), peer.run(None, feed), strict=True):
            if isinstance(expected, np.ndarray) and expected.dtype != object:
                np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4, strict=True)
            else:
                assert list(actual) == list(expected)
    events = json.loads(Path(session.end_profiling()).read_text())
    ran = [event["args"]["provider"] for event in events if event["name"].endswith("_kernel_time")]
    return ran[-len(ran) // len(feeds) :]


def test_a_whole_model_is_one_node_at_every_shape(cached_engines):
    assert check(dense(), [{"x": values(rows, 32)} for rows in (1, 3, 7, 2, 9, 0, 5, 6, 3)]) == [OURS]
    assert len(cached_engines()) <= 4


def test_a_shape_far_outside_the_usual_range_runs_too():
    assert check(dense(), [{"x": values(rows, 32)} for rows in (2, 70_000, 2)]) == [OURS]


def test_a_second_session_reads_the_cache_unless_weights_or_options_differ(cached_engines):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in cached_engines()}

    model, feeds = dense(2), [{"x": values(2, 32)}]
    check(model, feeds)
    first = stamps()
    check(Path(model).read_bytes(), feeds)
    assert stamps() == first and len(first) == 1
    changed = onnx.load(model)
    changed.graph.initializer[0].raw_data = values(32, 32).tobytes()
    check(changed.SerializeToString(), feeds)
    check(model, feeds, seconds=0.1)
    assert len(stamps()) == 3
    for file in first:
        file.write_bytes(b"damaged")
    assert check(model, feeds) == [OURS]


def test_nodes_that_are_lacking_fall_to_the_other_providers():
    model = write_model(
        "(float[N, 32] x) => (float[N, 32] y, float[N, 32] a)",
        'a = MatMul(x, w) b = ai.onnx.ml.Normalizer<norm="L2">(a) c = Add(a, b) y = MatMul(c, w)',
        w=(32, 32),
    )
    assert check(model, [{"x": values(rows, 32)} for rows in (2, 5, 3)]) == [OURS, THEIRS, OURS]


def test_strings_and_sequences_stay_with_onnx_runtime():
    model = write_model(
        "(string[2, 32] text) => (float[2, 32] y, int64 count)",
        "x = Cast<to=1>(text) y = MatMul(x, w) parts = SplitToSequence(y) count = SequenceLength(parts)",
        w=(32, 32),
    )
    assert check(model, [{"text": values(2, 32).astype(str).astype(object)}]).count(OURS) == 1


def test_branches_and_sizes_that_depend_on_data():
    model = write_model(
        "(float[4, 32] x, bool flag) => (int64[2, K] y)",
        """a = If(flag) <then_branch = g1 () => (float[4, 32] t) { t = MatMul(x, w) },
                         else_branch = g2 () => (float[4, 32] e) { e = Neg(x) }>
           b = Relu(a) y = NonZero(b)""",
        w=(32, 32),
    )
    assert check(model, [{"x": values(4, 32), "flag": np.array(flag)} for flag in (True, False)]) == [OURS]


def test_an_initializer_that_is_also_an_input_can_be_overridden():
    model = write_model("(float[2, 300] x, float[300] w) => (float[2, 300] y)", "y = Mul(x, w)", w=(300,))
    x = values(2, 300)
    assert check(model, [{"x": x}, {"x": x, "w": values(300)}, {"x": x}]) == [OURS]


def test_threads_share_a_session_that_was_made_by_name():
    model = dense()
    session = onnxruntime.InferenceSession(model, providers=[pacenote.onnxruntime.register()])
    peer = onnxruntime.InferenceSession(model, providers=[THEIRS])
    feeds = [{"x": values(1 + i % 7, 32) + i / 100} for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for feed, (y,) in zip(feeds, pool.map(lambda feed: session.run(None, feed), feeds)):
            np.testing.assert_allclose(y, peer.run(None, feed)[0], atol=1e-2)
    assert session.get_providers()[0] == OURS


def test_a_bad_input_is_an_error_and_the_session_goes_on():
    model = write_model("(int64[2] i) => (float[2, 32] y)", "y = Gather(w, i)", w=(32, 32))
    session = pacenote.onnxruntime.session(model)
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        session.run(None, {"i": np.array([1, 99])})
    assert session.run(None, {"i": np.array([1, 2])})[0].shape == (2, 32) and session.get_providers()[0] == OURS


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "fp17"}, "Choose one of fp32"), ({"sconds": 1}, "no option 'sconds'"), ({"device": -1}, "whole")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(Exception, match=message):
        pacenote.onnxruntime.session(dense(), **options)


def test_fastembed_runs_on_it_as_in_the_example(capsys, cached_engines):
    pytest.importorskip("fastembed")
    try:
        example = runpy.run_path(str(ROOT / "examples" / "embed_sentences.py"), run_name="__main__")
    except FileNotFoundError as error:  # What huggingface_hub raises without a network.
        pytest.skip(f"the model cannot be downloaded: {error}")
    printed = capsys.readouterr().out
    assert "Knead the dough" in printed and "Falling back" not in printed and cached_engines()
    (expected,) = example["embedder"](THEIRS).embed(["How do I make bread?"])
    np.testing.assert_allclose(example["question"], expected, atol=2e-3)


def test_it_runs_on_a_gpu():
    launcher = [] if Path("/dev/nvidiactl").exists() else [PACKAGE.parent / "emulate"]
    if launcher and not launcher[0].exists():
        pytest.skip("needs a GPU or the emulator")
    script = "import test_onnxruntime as t; print(t.check(t.dense(2), [{'x': t.values(2, 32)}], backend='cuda'))"
    path = f"PYTHONPATH={PACKAGE}:{Path(__file__).parent}"
    result = subprocess.run([*launcher, "env", path, sys.executable, "-c", script], capture_output=True, text=True)
    assert "Back end: cuda" in result.stdout and f"['{OURS}']" in result.stdout, result.stderr
