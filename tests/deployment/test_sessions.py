"""State that stays in the engine, against ONNX Runtime with the state passed by hand. On a GPU where there is one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from detectors import run
from text_models import save

import pacenote

DECODER = """(int64[batch,tokens] input_ids, float[batch,2,past,8] past_key, float[batch,2,past,8] past_value)
    => (float[batch,tokens,40] logits, float[batch,2,total,8] present_key, float[batch,2,total,8] present_value) {
    embedded = Gather(table, input_ids)
    split = Reshape(embedded, by_head)
    x = Transpose<perm=[0,2,1,3]>(split)
    key = MatMul(x, to_key)
    present_key = Concat<axis=2>(past_key, key)
    present_value = Concat<axis=2>(past_value, x)
    keys = Transpose<perm=[0,1,3,2]>(present_key)
    scores = MatMul(x, keys)
    shares = Softmax(scores)
    mixed = MatMul(shares, present_value)
    by_token = Transpose<perm=[0,2,1,3]>(mixed)
    flat = Reshape(by_token, joined)
    logits = MatMul(flat, to_logits)
}"""


def build(model, **options):
    return pacenote.build(model, precision="fp32", allow_tf32=False, **options)


@pytest.fixture
def decoder():
    random = np.random.default_rng(0)
    shapes = {"table": (40, 16), "to_key": (8, 8), "to_logits": (16, 40)}
    weights = {name: np.float32(random.normal(size=shape) / 2) for name, shape in shapes.items()}
    return save(DECODER, by_head=np.int64([0, 0, 2, 8]), joined=np.int64([0, 0, 16]), **weights)


def cache_range(least, most):
    ends = ((1, least), (1, max(least, 2)), (4, most))
    return [pacenote.Profile(*({"input_ids": (1, tokens), "past_*": (1, 2, past, 8)} for tokens, past in ends))]


class ByHand:
    def __init__(self, run, batch=1):
        self.run, self.cache = run, [np.zeros((batch, 2, 0, 8), np.float32)] * 2

    def __call__(self, ids):
        logits, *self.cache = self.run({"input_ids": ids, "past_key": self.cache[0], "past_value": self.cache[1]})
        return logits


def peer(model, batch=1):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return ByHand(lambda inputs: session.run(None, inputs), batch)


def assert_step(session, wanted, ids):
    ids = np.int64(ids)
    np.testing.assert_allclose(session.run({"input_ids": ids})["logits"], wanted(ids), atol=1e-4)


def test_sessions_are_independent_and_start_again_after_a_reset(decoder, capfd):
    engine = build(decoder)
    assert "with its own state" in capfd.readouterr().out
    sessions = [(engine.session(), peer(decoder, batch), batch) for batch in (1, 3)]
    assert [info.name for info in sessions[0][0].inputs + sessions[0][0].outputs] == ["input_ids", "logits"]
    random = np.random.default_rng(1)
    for tokens in (5, 1, 1, 130, 1, 2, 1):
        for session, wanted, batch in sessions:
            assert_step(session, wanted, random.integers(0, 40, (batch, tokens)))
    sessions[0][0].reset()
    assert_step(sessions[0][0], peer(decoder, 2), [[3, 4], [5, 6]])


def test_inspect_names_the_state(decoder):
    build(decoder, save_engine="model.plan")
    assert "present_key feeds past_key, and 1 more" in run("inspect", "model.plan").stdout


def test_the_cache_can_be_passed_by_hand(decoder):
    engine = build(decoder)
    ours, theirs = ByHand(lambda inputs: engine.run(inputs).values()), peer(decoder)
    for ids in ([[1, 2, 3]], [[9]], [[30]]):
        np.testing.assert_allclose(ours(np.int64(ids)), theirs(np.int64(ids)), atol=1e-4)


def test_a_call_that_fails_leaves_the_state_as_it_was(decoder):
    session, wanted = build(decoder, profiles=cache_range(0, 6)).session(), peer(decoder)
    assert_step(session, wanted, [[1, 2, 3]])
    for ids, message in (([[40]], "index"), ([[1] * 5], "input_ids"), ([[1], [2]], "input_ids")):
        with pytest.raises(pacenote.Error, match=message):
            session.run({"input_ids": np.int64(ids)})
    with pytest.raises(pacenote.Error, match="keeps 'past_key' itself"):
        session.run({"input_ids": np.int64([[1]]), "past_key": wanted.cache[0]})
    assert_step(session, wanted, [[7, 8, 9, 10]])
    for _ in range(2):
        with pytest.raises(pacenote.Error, match=r"cache is full: 'past_key' has grown to 1x2x7x8.*reset\(\)"):
            session.run({"input_ids": np.int64([[1]])})
    session.reset()
    assert_step(session, peer(decoder), [[1]])


def test_results_that_the_caller_keeps_are_never_written_again(decoder):
    session, wanted = build(decoder).session(), peer(decoder)
    steps = [np.int64([[token]]) for token in range(6)]
    kept = [session.run({"input_ids": ids})["logits"] for ids in steps]
    np.testing.assert_allclose(kept, [wanted(ids) for ids in steps], atol=1e-4)


def test_a_cache_survives_the_move_to_a_larger_room(decoder):
    ends = ((1, 0), (1, 100), (2000, 9000))
    profile = pacenote.Profile(*({"input_ids": (1, tokens), "past_*": (1, 2, past, 8)} for tokens, past in ends))
    session, wanted = build(decoder, profiles=[profile]).session(), peer(decoder)
    random = np.random.default_rng(2)
    for tokens in (2000, 2000, 95, 1, 1, 1, 700):
        assert_step(session, wanted, random.integers(0, 40, (1, tokens)))


def test_a_cache_moves_between_profiles(decoder):
    session, wanted = build(decoder, profiles=cache_range(0, 6) + cache_range(7, 30)).session(), peer(decoder)
    for ids in ([[1, 2, 3, 4]], [[5, 6]], [[7]], [[8, 9]], [[10]]):
        assert_step(session, wanted, ids)


def test_a_cache_never_starts_with_made_up_tokens(decoder):
    with pytest.raises(pacenote.Error, match="starts with an empty 'past_key'"):
        build(decoder, profiles=cache_range(1, 6)).session().run({"input_ids": np.int64([[1]])})


def running_sum(state="a1", after="b1"):
    ports = f"(float[n,3] x, float[n,3] {state}) => (float[n,3] y, float[n,3] {after})"
    return save(f"{ports} {{ {after} = Add(x, {state}) y = Neg({after}) }}")


@pytest.mark.parametrize(
    ("state", "after", "rule"),
    [
        ("a1", "b1", "a*:b*"),
        ("a1", "b1", "a1:b1"),
        ("state", "stateN", ""),
        ("h0", "hn", ""),
        ("cache_in", "cache_out", ""),
    ],
)
def test_a_recurrent_state_starts_from_zeros_and_survives_the_file(state, after, rule):
    session = pacenote.load(build(running_sum(state, after), state=rule).to_bytes()).session()
    for batch in (2, 2, 5):
        x = np.arange(3 * batch, dtype=np.float32).reshape(batch, 3)
        for count in (1, 2, 3):
            np.testing.assert_array_equal(session.run({"x": x})["y"], -count * x)
        session.reset()


@pytest.mark.parametrize(("state", "after", "rule"), [("audio_in", "audio_out", ""), ("state", "stateN", "none")])
def test_an_engine_without_state_has_no_session(state, after, rule):
    with pytest.raises(pacenote.Error, match="--state=INPUT:OUTPUT"):
        build(running_sum(state, after), state=rule).session()


@pytest.mark.parametrize("rule", ["a1", "a1:nothing", "a*:b1", "a1:b1,a1:y", "a1:b1,x:b1"])
def test_a_wrong_pair_is_refused_by_the_build(rule):
    with pytest.raises(pacenote.Error, match="--state"):
        build(running_sum(), state=rule)


def test_keys_and_values_may_have_lengths_that_only_a_run_compares():
    graph = """(float[1,4,32,64] q, float[1,2,a,64] past_key, float[1,2,b,64] past_value, bool[1] use_cache)
        => (float[1,4,32,64] y) {
        y = If(use_cache) <then_branch = t() => (float[1,4,32,64] mixed) { mixed = Attention(q, past_key, past_value) },
                           else_branch = e() => (float[1,4,32,64] alone) { alone = Neg(q) }>
    }"""
    save(graph, opset=23)
    random = np.random.default_rng(0)
    for queries in (32, 1):
        model = onnx.load("model.onnx")
        model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = queries
        onnx.save(model, "sized.onnx")
        q, keys, values = (np.float32(random.normal(size=(1, *shape, 64))) for shape in ((4, queries), (2, 9), (2, 9)))
        shares = np.exp(q @ keys.repeat(2, 1).swapaxes(2, 3) / 8)
        wanted = shares / shares.sum(-1, keepdims=True) @ values.repeat(2, 1)
        np.testing.assert_allclose(build("sized.onnx")(q, keys, values, np.array([True])), wanted, atol=1e-4)


def test_an_empty_output_keeps_its_state():
    """As the encoder's keys do in a merged decoder."""
    model = save(
        """(float[1,frames,2] encoded, float[1,past,2] past_key, bool[1] use_cache_branch)
            => (float[1,1,2] y, float[1,some,2] present_key) {
        y, present_key = If(use_cache_branch) <
            then_branch = t() => (float[1,1,2] a, float[1,0,2] b) { a = ReduceSum(past_key, one) b = Identity(none) },
            else_branch = first() => (float[1,1,2] c, float[1,frames,2] d) { d = Neg(encoded) c = ReduceSum(d, one) }>
        }""",
        one=np.int64([1]),
        none=np.zeros((1, 0, 2), np.float32),
    )
    session = build(model).session()
    for step in range(3):
        inputs = {"encoded": np.full((1, 5, 2), step + 1, np.float32), "use_cache_branch": np.array([step > 0])}
        assert session.run(inputs)["y"].tolist() == [[[-5, -5]]]


def write_tiny_decoder(precision):
    script = Path(__file__).parents[2] / "benchmarks" / "make_decoder.py"
    subprocess.run([sys.executable, script, "tiny", precision, f"{precision}.onnx"], check=True)
    return f"{precision}.onnx"


def rollout(run):
    """The logits of a prompt, and of some single tokens after it."""
    tokens = np.random.default_rng(0).integers(0, 2048, (1, 12))
    steps = [(0, 7), *((start, start + 1) for start in range(7, 12))]
    feeds = [{"input_ids": tokens[:, start:end], "attention_mask": np.ones((1, end), np.int64)} for start, end in steps]
    return np.concatenate([np.float32(run(inputs)) for inputs in feeds], axis=1)


def peer_rollout(model):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    ports = session.get_inputs()[2:]
    cache = {port.name: np.zeros((1, 2, 0, 16), "float16" if "16" in port.type else "float32") for port in ports}

    def run(inputs):
        logits, *present = session.run(None, inputs | cache)
        cache.update(zip(list(cache), present, strict=True))
        return logits

    return rollout(run)


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


# ONNX Runtime rounds the activations of a 4-bit product to 8 bits.
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2), ("int4", 4e-2)])
def test_a_decoder_with_grouped_rotary_attention(precision, tolerance):
    model = write_tiny_decoder(precision)
    session = build(model).session()
    assert relative_error(rollout(lambda inputs: session.run(inputs)["logits"]), peer_rollout(model)) < tolerance


def test_a_product_of_one_row_can_keep_its_weights_in_8_bits():
    random = np.random.default_rng(0)
    weights, x = (np.float32(random.normal(size=shape)) for shape in ((256, 512), (1, 256)))
    model = save("(float[1,256] x) => (float[1,512] y) { y = MatMul(x, w) }", w=weights)
    engine = pacenote.build(model, precision="auto", route="-weight_bits=8")
    assert len(engine.to_bytes()) < weights.nbytes / 2
    assert 1e-4 < relative_error(engine(x), x @ weights) < 1e-2
