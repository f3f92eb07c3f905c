"""ONNX Runtime's own operators, 4-bit weights and retired operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from peer import assert_matches, expected_outputs, model_of, normal, one_node


def microsoft(operator, fed, constants=(), outputs=1, **attributes):
    return one_node(f"com.microsoft::{operator}", fed, constants, outputs, opset=21, **attributes)


def rotations(positions, pairs):
    angles = np.outer(np.arange(positions), 100.0 ** -(np.arange(pairs) / pairs))
    return [np.cos(angles).astype("f4"), np.sin(angles).astype("f4")]


MASKS = [None, np.int32([7, 4]), np.int32([7, 5, 0, 2]), np.int32(np.arange(7) < np.c_[[7, 3]])]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_past(runner, mask, causal):
    x = normal(2, 4, 8)
    stored = [normal(8, 24) / 3, normal(24), mask, normal(2, 2, 2, 3, 4)]
    assert_matches(runner, microsoft("Attention", [x], stored, 2, num_heads=2, unidirectional=causal), [x])


def test_attention_with_wider_values_and_a_bias(runner):
    x = normal(2, 4, 8)
    stored = [normal(8, 28) / 3, normal(28), None, None, normal(1, 2, 4, 4)]
    assert_matches(
        runner, microsoft("Attention", [x], stored, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3), [x]
    )


def test_quantized_attention(runner):
    x, weights = (np.random.default_rng(0).integers(0, 128, shape, "u1") for shape in [(2, 7, 8), (8, 24)])
    scale, zero = np.array(0.02, "f4"), np.array(60, "u1")
    model = microsoft("QAttention", [x], [weights, normal(24), scale, scale, MASKS[1], zero, zero], num_heads=2)
    assert_matches(runner, model, [x])


@pytest.mark.parametrize("mask", [None, MASKS[1], MASKS[3]])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(runner, mask, causal):
    fed = [normal(2, 3, 8, seed=seed) for seed in range(3)]
    stored = [normal(24), mask, normal(2, 2, 3, 7), normal(2, 2, 4, 4), normal(2, 2, 4, 4, seed=1)]
    assert_matches(runner, microsoft("MultiHeadAttention", fed, stored, 3, num_heads=2, unidirectional=causal), fed)


def test_multi_head_attention_to_keys_that_are_already_heads(runner):
    fed = [normal(2, 3, 8), normal(2, 2, 7, 4), normal(2, 2, 7, 4, seed=1)]
    assert_matches(runner, microsoft("MultiHeadAttention", fed, [normal(24)], num_heads=2), fed)


@pytest.mark.parametrize("options", ["", ", local_window_size = 3", ", softcap = 1.5, rotary_interleaved = 1"])
def test_group_query_attention_over_a_rollout(runner, options):
    """As the model builder writes it: the width of the cache is open, and the lengths come from the mask."""
    cosines, sines = rotations(32, 8)
    model = model_of(
        f"""(float[B, S, 128] packed, float[B, 2, P, D] past_k, float[B, 2, P, D] past_v, int32[B, T] mask)
            => (float[B, S, 64] y, float[B, 2, T, D] k, float[B, 2, T, D] v) {{
            count = ReduceSum <keepdims = 0> (mask, axis) last = Sub (count, one)
            shape = Shape (mask) length = Gather (shape, one) total = Cast <to = 6> (length)
            y, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1 {options}> (
                packed, , , past_k, past_v, last, total, cosines, sines)
        }}""",
        **{"axis": [1], "one": np.int32(1), "cosines": cosines, "sines": sines},
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    cache_range = [(1, 2, 0, 1), (1, 2, 4, 8), (2, 2, 20, 64)]
    ranges = [[(1, 1, 128), (1, 1, 128), (2, 9, 128)], cache_range, cache_range, [(1, 1), (1, 5), (2, 30)]]
    cache = [normal(1, 2, 0, 16)] * 2
    for steps in 5, 1, 2:
        inputs = [normal(1, steps, 128), *cache, np.ones((1, cache[0].shape[2] + steps), "i4")]
        cache = assert_matches(runner, model, inputs, ranges=ranges).outputs[1:]


@pytest.mark.parametrize("positions", [np.int64([3]), np.int64([[0, 1, 2], [7, 8, 9]])])
@pytest.mark.parametrize("options", [{}, {"interleaved": 1}, {"num_heads": 2, "rotary_embedding_dim": 8}])
def test_rotary_embedding(runner, positions, options):
    fed = [normal(2, 3, 32), positions]
    assert_matches(runner, microsoft("RotaryEmbedding", fed, rotations(16, 4), **options), fed)


def test_embedding_layer(runner):
    fed = [np.int32([[3, 9, 7], [5, 1, 0]]), np.int32([[0, 0, 1], [0, 1, 1]])]
    stored = [normal(10, 8), normal(4, 8), normal(2, 8), normal(8), normal(8, seed=1), np.int32([[1, 1, 1], [1, 1, 0]])]
    assert_matches(runner, microsoft("EmbedLayerNormalization", fed, stored, 3), fed)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("kind", "bits"), [(ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), ("u1", 4), ("u1", 8)])
def test_gather_block_quantized(runner, kind, bits, has_zeros):
    tokens, per_byte = np.int64([[0, 4], [2, -1]]), 8 // bits if kind == "u1" else 1
    codes, zeros = (np.random.default_rng(0).integers(0, 256, (5, -(-n // per_byte))).astype(kind) for n in (48, 3))
    stored = [codes, normal(5, 3), zeros if has_zeros else None]
    model = microsoft("GatherBlockQuantized", [tokens], stored, block_size=16, bits=bits)
    model.graph.node[0].input[:2] = ["c0", "x0"]
    assert_matches(runner, model, [tokens])


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4])
def test_four_bit_weights_inside_and_beside_the_file(runner, tmp_path, kind):
    model = model_of(
        """(float[2, 33] x) => (float[2, 5] y) {
            w = DequantizeLinear <axis = 0, block_size = 16> (codes, scales) y = MatMul (x, w)
        }""",
        opset=21,
        codes=np.random.default_rng(0).integers(0, 16, (33, 5)).astype(kind),
        scales=normal(3, 5),
    )
    inside = assert_matches(runner, model, [normal(2, 33)], atol=1e-4)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    beside = runner.run(tmp_path / "m.onnx", [normal(2, 33)], beside=[tmp_path / "w.bin"])
    np.testing.assert_array_equal(beside.outputs[0], inside.outputs[0])


def test_quantizing_to_four_bits_is_refused(runner):
    model = model_of(
        "(float[4] x) => (float[4] y) { q = QuantizeLinear (x, scale, zero) y = DequantizeLinear (q, scale, zero) }",
        **{"opset": 21, "scale": np.float32(0.1), "zero": np.array(0, ml_dtypes.int4)},
    )
    assert "reads a 4-bit tensor, which is not supported" in runner.run(model, [normal(4)]).detail


@pytest.mark.parametrize(
    ("name", "parameters"), [("Clip", [-0.5, 1.0]), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.3, 0.4])]
)
def test_fused_layers(runner, name, parameters):
    x, added = normal(1, 2, 5, 5), normal(1, 3, 3, 3)
    stored = [normal(3, 2, 3, 3), normal(3), added]
    assert_matches(runner, microsoft("FusedConv", [x], stored, activation=name, activation_params=parameters), [x])
    if name != "Clip":
        named = dict(zip(["activation_alpha", "activation_beta"], parameters))
        model = microsoft(
            "FusedGemm", [x[0, 0]], [normal(4, 5), normal(4)], activation=name, alpha=0.5, transB=1, **named
        )
        assert_matches(runner, model, [x[0, 0]])


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("ImageScaler", {"scale": 0.25, "bias": [-0.5, 1.0]}),
        ("Affine", {"alpha": 2.0, "beta": 1.0}),
        ("Scale", {"scale": 3.0}),
        ("Crop", {"border": [1, 0, 2, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ],
)
def test_retired_operators(runner, operator, attributes):
    x = normal(1, 2, 5, 6)
    assert_matches(runner, one_node(operator, [x], opset=8, **attributes), [x])


@pytest.mark.parametrize("agnostic", [0, 1])
def test_efficient_nms_keeps_the_best_of_what_non_max_suppression_keeps(runner, agnostic):
    boxes, scores = abs(normal(2, 30, 4)) + 1, normal(2, 30, 3, seed=1) - np.float32([[[0]], [[1.5]]])
    settings = {"iou_threshold": 0.4, "score_threshold": 0.2, "max_output_boxes": 8, "class_agnostic": agnostic}
    model = one_node("TRT::EfficientNMS_TRT", [boxes, scores], outputs=4, box_coding=1, **settings)
    counts, corners, kept_scores, classes = runner.run(model, [boxes, scores]).outputs
    fed = [boxes, (scores.max(2, keepdims=True) if agnostic else scores).transpose(0, 2, 1).copy()]
    limits = [np.int64([8]), np.float32([0.4]), np.float32([0.2])]
    (triples,) = expected_outputs(one_node("NonMaxSuppression", fed, limits, center_point_box=1), fed)
    for picture in range(2):
        own = sorted((one for one in triples if one[0] == picture), key=lambda one: -fed[1][tuple(one)])[:8]
        rows, labels = [one[2] for one in own], classes[picture, : len(own)]
        assert counts[picture, 0] == len(own) > 0
        np.testing.assert_array_equal(kept_scores[picture, : len(own)], [fed[1][tuple(one)] for one in own])
        np.testing.assert_array_equal(kept_scores[picture, : len(own)], scores[picture, rows, labels])
        centres, sides = boxes[picture, rows, :2], boxes[picture, rows, 2:]
        np.testing.assert_allclose(corners[picture, : len(own)], np.c_[centres - sides / 2, centres + sides / 2])
        assert not corners[picture, len(own) :].any()
