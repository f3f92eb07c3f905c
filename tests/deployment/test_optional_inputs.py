"""Inputs that a call may leave out: optionals, defaults and the seed. On a GPU where there is one."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from detectors import detect, run
from text_models import save

import pacenote

X = np.float32([[1, -2, 3], [-4, 5, -6]])
OPTIONAL = """(float[n,3] x, optional(float[3]) extra) => (float[n,3] y) {
    given = OptionalHasElement(extra)
    y = If(given) <then_branch = a() => (float[n,3] sum) { value = OptionalGetElement(extra) sum = Add(x, value) },
                   else_branch = b() => (float[n,3] alone) { alone = Relu(x) }>
}"""


def build(graph, **weights):
    return pacenote.load(pacenote.build(save(graph, **weights), precision="fp32", allow_tf32=False).to_bytes())


def test_an_optional_counts_only_in_the_call_that_gives_it():
    engine = build(OPTIONAL)
    assert engine.optional_inputs == [("extra", "float32", (3,))]
    for x in (X, np.tile(X, (20, 1))):
        np.testing.assert_array_equal(engine(x, extra=X[0]), x + X[0])
        np.testing.assert_array_equal(engine(x), np.maximum(x, 0))
        np.testing.assert_array_equal(engine.run({"x": x, "extra": None})["y"], np.maximum(x, 0))
    for wrong in (X, np.int32([1, 2, 3])):
        with pytest.raises(pacenote.Error, match="'extra' must be float32"):
            engine(X, extra=wrong)


def test_a_default_gives_way_for_one_call():
    engine = build("(float[n,3] x, float[1] gain) => (float[n,3] y) { y = Mul(x, gain) }", gain=np.float32([2]))
    for given, gain in (({}, 2), ({"gain": 0.5}, 0.5), ({"gain": [4]}, 4), ({}, 2), ({"gain": np.float32([3])}, 3)):
        np.testing.assert_array_equal(engine(X, **given), gain * X)
    engine.save("model.plan")
    assert "Optional    gain: fp32 1" in run("inspect", "model.plan").stdout
    X.tofile("x.raw")
    run("run", "model.plan", "--shapes=x:2x3", "--loadInputs=x:x.raw", "--exportOutput=out.json", "--duration=0")
    assert json.loads(Path("out.json").read_text())[0]["values"] == (2 * X).ravel().tolist()


def test_weights_that_are_listed_as_inputs_stay_constants():
    graph = "(float[2,3] x, float[3,3] w, float[3] b) => (float[2,3] y) { p = MatMul(x, w) y = Add(p, b) }"
    engine = build(graph, w=np.eye(3, dtype=np.float32), b=X[0])
    assert engine.optional_inputs == []
    with pytest.raises(TypeError, match="inputs are"):
        engine(X, b=X[1])


def noise(attributes="", **options):
    graph = f"""(float[n,100] x) => (float[n,100] normal, float[n,100] other, float[300,100] even, float[n,100] coin) {{
        normal = RandomNormalLike<mean=1.0, scale=2.0{attributes}>(x)
        other = RandomNormalLike<mean=1.0, scale=2.0{attributes}>(x)
        even = RandomUniform<low=-3.0, high=5.0, shape=[300,100]{attributes}>()
        coin = Bernoulli<dtype=1{attributes}>(x)
    }}"""
    return pacenote.build(save(graph), shapes={"x": (300, 100)}, **options)


CHANCES = np.full((300, 100), 0.25, np.float32)


def test_random_numbers_have_their_distributions_and_are_independent():
    engine = noise()
    normal, other, even, coin = (output.ravel() for output in engine(CHANCES, random_seed=1))
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), [-3, -1, 1, 3, 5], atol=0.1)
    np.testing.assert_allclose(np.quantile(even, [0, 0.25, 0.5, 1]), [-3, -1, 1, 5], atol=0.1)
    assert set(coin) == {0, 1} and abs(coin.mean() - 0.25) < 0.01
    others = [engine(CHANCES, random_seed=seed)[0].ravel() for seed in (2, 1 + 2**32)]
    correlations = np.corrcoef([normal, other, even, coin, np.roll(normal, 1), np.roll(normal, 100), *others])
    assert np.abs(correlations - np.eye(8)).max() < 0.03


def test_a_seed_gives_the_same_numbers_on_every_back_end():
    here, on_cpu = noise(), noise(backend="cpu", precision="fp32")
    for ours, theirs in zip(here(CHANCES, random_seed=7), on_cpu(CHANCES, random_seed=7), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02)


@pytest.mark.parametrize(("attributes", "repeats"), [("", False), (", seed=3.0", True)])
def test_each_call_draws_anew_and_a_seed_in_the_file_repeats_the_series(attributes, repeats):
    content = noise(attributes).to_bytes()
    first, second = ([engine(CHANCES)[0] for _ in range(2)] for engine in map(pacenote.load, [content] * 2))
    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == repeats


def test_a_forked_worker_draws_numbers_of_its_own():
    engine = noise(backend="cpu")
    engine(CHANCES)
    if (child := os.fork()) == 0:
        try:
            np.save("child.npy", engine(CHANCES)[0])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert not np.array_equal(np.load("child.npy"), engine(CHANCES)[0])


def test_a_random_operator_in_a_loop_is_refused():
    graph = """(float[3] x) => (float[3] y) {
        y = Loop(count, , x) <body = b(int64 i, bool go, float[3] z) => (bool on, float[3] out) {
            on = Identity(go) noise = RandomNormalLike(z) out = Add(z, noise) }>
    }"""
    with pytest.raises(pacenote.Error, match="random operator inside a Loop"):
        build(graph, count=np.array(3))


def test_numpy_arrays_of_bfloat16_are_taken():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    engine = build("(bfloat16[3,2] x) => (float[3,2] y) { y = Cast<to=1>(x) }")
    np.testing.assert_array_equal(engine(X.astype(ml_dtypes.bfloat16).T), X.T)


def test_a_detector_that_takes_the_pictures_size_is_given_it():
    model = save(
        """(float[1,3,32,64] images, int64[1,2] orig_target_sizes)
            => (int64[1,3] labels, float[1,3,4] boxes, float[1,3] scores) {
            scores = ReduceMean<keepdims=0>(images, sides)
            labels = Identity(classes)
            size = Cast<to=1>(orig_target_sizes)
            sizes = Concat<axis=1>(size, size)
            boxes = Mul(places, sizes)
        }""",
        sides=np.int64([2, 3]),
        classes=np.int64([[4, 5, 6]]),
        places=np.float32([[[0.1, 0.2, 0.5, 0.6], [0, 0, 1, 1], [0.5, 0.5, 1, 1]]]),
    )
    pytest.importorskip("PIL.Image").new("RGB", (200, 300), (255, 0, 0)).save("red.png")
    run("build", model, "--saveEngine=model.plan")
    (found,) = detect("model.plan", "red.png")["red.png"]
    assert found["category_id"] == 4
    np.testing.assert_allclose(found["bbox"], [20, 60, 80, 120], atol=0.2)
