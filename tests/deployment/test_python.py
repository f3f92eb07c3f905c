"""The Python package, from the build folder unless it is installed."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from detectors import one_red_cell, scene
from PIL import Image

pacenote = pytest.importorskip("pacenote._core", reason="the Python package was not built") and __import__("pacenote")


def write_text_model(signature, body):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> m {signature} {{ {body} }}'), "m.onnx")
    return "m.onnx"


@pytest.fixture
def square():
    return write_text_model("(float[N, 4] x) => (float[N, 4] y)", "y = Mul(x, x)")


@pytest.fixture
def two_by_two():
    return write_text_model("(float[4] a, int64[4] b) => (float[4] c, int64[4] d)", "c = Neg(a) d = Add(b, b)")


def test_arrays_go_in_and_new_ones_come_out(square):
    pacenote.build(square, profiles=[({"x": (1, 4)}, {"x": (2, 4)}, {"x": (3, 4)})], save_engine="m.plan")
    engine = pacenote.load(Path("m.plan"))
    assert engine.inputs == [("x", "float32", (2, 4))]
    x = np.arange(12, dtype="f").reshape(4, 3).T
    first = engine(x)
    engine(x + 1)
    np.testing.assert_array_equal(first, x * x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine))(x[:1]), (x * x)[:1])


def test_open_dimensions_get_a_range(square):
    engine = pacenote.build(square)
    assert engine.profiles == [pacenote.Profile({"x": (1, 4)}, {"x": (1, 4)}, {"x": (64, 4)})]
    with pytest.raises(pacenote.Error, match="x: 1x4 to 64x4"):
        engine(np.ones((65, 4), "f"))


def test_a_range_holds_the_width_that_the_weights_fix():
    model = write_text_model("(float[N, L, W] x, float[9000, 1] w) => (float[N, L, 1] y)", "y = MatMul(x, w)")
    ((least, _, most),) = pacenote.build(model).profiles
    assert least["x"][2] == most["x"][2] == 9000 and most["x"][1] > 1


@pytest.mark.parametrize("name", ["format1", "format1_fixed", "format1_host_tail", "format1_recurrent"])
def test_saving_an_engine_of_format_1_loses_nothing(name):
    path = Path(__file__).parents[1] / "cli" / "fixtures" / f"{name}.plan"
    assert pacenote.load(path).to_bytes() == pacenote.load(path.read_bytes()).to_bytes() == path.read_bytes()


def test_an_output_whose_shape_depends_on_data_follows_an_enqueued_run():
    model = write_text_model("(float[N] x) => (int64[1, K] places, float[N] y)", "places = NonZero(x) y = Neg(x)")
    engine = pacenote.build(model)
    assert engine.outputs[0].shape == (1, -1)
    for x in np.float32([0, 3, 0, 1, 2]), np.float32([0, 0]):
        # The second is the way of GPU arrays, here with host memory.
        for places, y in engine(x), engine._enqueue([x], {}, pacenote._frameworks.Framework(), x):
            np.testing.assert_array_equal(places, np.nonzero(x))
            np.testing.assert_array_equal(y, -x)


def test_several_inputs_go_in_order_or_by_name(two_by_two):
    engine = pacenote.build(two_by_two)
    a, b = np.ones(4, "f"), np.arange(4)
    for c, d in (engine(a, b), engine(b=b, a=a), engine.run({"a": a, "b": b}).values()):
        assert (c.tolist(), d.tolist()) == ([-1] * 4, [0, 2, 4, 6])
    with pytest.raises(TypeError, match="The inputs are"):
        engine(a)


def test_mistakes_are_named(square):
    engine = pacenote.build(square)
    for mistake, error, words in [
        (lambda: engine(np.ones((1, 4))), pacenote.Error, "must be fp32, not fp64"),
        (lambda: engine(np.ones((1, 5), "f")), pacenote.Error, "outside the engine's range"),
        (lambda: engine("text"), TypeError, "must be an array"),
        (lambda: pacenote.load("missing.plan"), pacenote.Error, "missing.plan"),
        (lambda: pacenote.build(square, precison="fp16"), TypeError, "Did you mean 'precision'"),
        (lambda: pacenote.build(square, shapes=3), TypeError, "shapes cannot be 3"),
        (lambda: pacenote.Detector(engine), pacenote.Error, "no detector"),
    ]:
        with pytest.raises(error, match=words):
            mistake()


def test_threads_share_an_engine(square):
    engine = pacenote.build(square)

    def all_right(value):
        return all((engine(np.full((1, 4), value + i, "f")) == (value + i) ** 2).all() for i in range(500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(all_right, range(0, 2000, 500)))


def test_samples_come_from_arrays_and_npz_files(two_by_two):
    seen = set()

    def metric(outputs, reference):
        seen.add(int(reference["d"][0]))
        return np.abs(outputs["c"] - reference["c"]).max()

    Path("data").mkdir()
    np.savez("data/one.npz", a=np.ones(4), b=np.full(4, 1, ">i4"))
    np.savez_compressed("data/two.npz", a=np.ones((2, 4), "f"), b=np.array([[2] * 4, [3] * 4]))
    pacenote.build(two_by_two, data="data", metric=metric, threshold=0.1)
    pacenote.build(two_by_two, data=[{"a": np.ones(4, "f"), "b": np.full(4, 4)}], metric=metric, threshold=0.1)
    assert seen == {2, 4, 6, 8}


def test_tune_takes_a_metric_and_passes_its_exception_on(square):
    data = np.random.default_rng(0).random((6, 4))
    engine = pacenote.tune(square, data=data, max_trials=3, metric=lambda *_: 0, threshold=1)
    assert engine.tuning.best_ms > 0 and engine.inputs[0].shape == (1, 4)
    with pytest.raises(pacenote.Error, match="metric"):
        pacenote.tune(square, data=data, max_trials=2, metric=lambda *_: 2, threshold=1)
    with pytest.raises(ZeroDivisionError):
        pacenote.tune(square, data=data, metric=lambda *_: 1 / 0, threshold=1)


def test_ctrl_c_ends_a_search(square):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    calls = []

    def interrupt(progress):
        calls.append(progress)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.3)

    with pytest.raises(KeyboardInterrupt):
        pacenote.tune(square, on_progress=interrupt)
    for thread in threading.enumerate():
        if thread.name == "pacenote":
            thread.join(30)
            assert not thread.is_alive()
    assert len(calls) == 1


def test_the_detector_takes_arrays_images_and_files(toy_engine):
    detector = pacenote.Detector(toy_engine)
    assert detector.class_names == ["red", "green", "blue"]
    rgb = one_red_cell()
    Image.fromarray(rgb).save("a.png")
    Path("b.jpg").write_text("no picture")
    bgr = rgb[..., ::-1].copy()
    padded = np.pad(rgb, ((0, 0), (0, 5), (0, 0)), constant_values=255)[:, :128]
    files = detector.detect_files(".")
    for found in (
        *map(detector, [rgb, bgr[..., ::-1], padded, rgb[::-1].copy()[::-1], np.asfortranarray(rgb), "a.png"]),
        detector(bgr, bgr=True),
        detector(Image.fromarray(rgb).convert("P")),
        detector.detect_batch([scene(0, 50, 20), rgb])[1],
        files[0].detections,
    ):
        assert (found.boxes.tolist(), found.labels.tolist()) == ([[28, 12, 52, 36]], [0])
    assert "b.jpg" in files[1].error
    assert detector(np.zeros((5, 5), np.uint8)).boxes.shape == (0, 4)
    for bad in (rgb.astype("f"), rgb[:0], "b.jpg"):
        with pytest.raises(pacenote.Error):
            detector(bad)


def test_pytorch_tensors_come_back_as_they_came(square):
    torch = pytest.importorskip("torch")
    x = torch.rand(4, 2, requires_grad=True).T
    assert torch.equal(pacenote.build(square, shapes={"x": (2, 4)})(x), x * x)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_gpu_arrays_keep_stream_order(square, library):
    module = pytest.importorskip(library)
    engine = pacenote.build(square, shapes={"x": (1 << 18, 4)})
    if engine.backend != "cuda":
        pytest.skip("there is no GPU")
    on_side = module.cuda.stream(module.cuda.Stream()) if library == "torch" else module.cuda.Stream(non_blocking=True)

    def squares():
        x = module.zeros((1 << 18, 4), dtype=module.float32, **({"device": "cuda"} if library == "torch" else {}))
        results = []
        for _ in range(50):
            x += 1
            results.append(engine(x))
        assert type(results[0]) is type(x)
        return [(float(y.min()), float(y.max())) for y in results]

    expected = [(i * i, i * i) for i in range(1, 51)]
    assert squares() == expected
    with on_side:
        assert squares() == expected
        engine.synchronize()


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("there is no GPU")
    return module


def test_gpu_tensors_are_not_copied_and_may_move_between_calls(square, torch):
    engine = pacenote.build(square, shapes={"x": (1 << 16, 4)})
    batch = torch.rand(40, 1 << 16, 4, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.cuda._sleep(20_000_000)  # So that every call is queued before the first one runs.
        results = [engine(x) for x in batch]
        torch.cuda.synchronize()
    names = [event.name for event in profile.events()]
    assert len(names) >= 40 and not any("memcpy" in name.lower() for name in names)
    assert torch.equal(torch.stack(results), batch * batch)
    misaligned = batch.flatten()[1 : 1 + (4 << 16)].view(-1, 4)
    assert torch.equal(engine(misaligned), misaligned * misaligned)


def test_a_call_joins_the_graph_that_pytorch_is_capturing(torch):
    model = write_text_model("(float[8, 64] x) => (float[8, 64] y)", "a = Softmax<axis=0>(x) y = Softmax<axis=1>(a)")
    engine = pacenote.build(model)
    x = torch.zeros(8, 64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = engine(x + 1)
    del engine
    for _ in range(3):
        x.normal_(std=5)
        graph.replay()
        torch.testing.assert_close(y, x.softmax(0).softmax(1))
