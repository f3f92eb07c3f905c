// The attention and embedding operators that ONNX Runtime's optimiser and model builder write in their own domain.
#include <cmath>

#include "onnx/operators/attention.h"

namespace pn::importer {
namespace {

void refuse_inputs_from(const Call& call, size_t first) {
  for (size_t input = first; input < call.inputs().size(); ++input) {
    if (call[input]) unsupported(fmt::format("Its input {}", input));
  }
}

/// `bias` may be left out. A scale of 0 is the default one.
Val attend(const Call& call, const Val& query, const Val& keys, const Val& values, const Val& bias) {
  const double scale = call.real("scale", 0) != 0 ? call.real("scale", 0) : default_scale(query);
  Vals operands{query, shared_heads(keys, query.dim(1)), shared_heads(values, query.dim(1))};
  if (const double cap = call.real("softcap", 0); cap > 0) {
    const Val scores = apply(Fn::Tanh, matmul(query, transposed(operands[1])) * (scale / cap)) * cap;
    return merge_heads(matmul(emit(op::Softmax{3}, {bias ? scores + bias : scores}), operands[2]));
  }
  if (bias) operands.push_back(bias);
  return merge_heads(emit(op::Attention{scale}, operands));
}

/// Which keys count, from their flags, from each row's length, or from the rows' ends followed by their starts.
Val unmasked_keys(const Val& mask, const Size& batch, const Size& keys) {
  if (mask.rank() == 2) return unsqueeze(unsqueeze(mask, 1), 1) > 0;
  if (mask.rank() == 3) return unsqueeze(mask, 1) > 0;
  const auto per_row = [&](const Size& first) { return along(cast(slice(mask, 0, first, batch), DType::I64), 0, 4); };
  const Size count = mask.of_rank(1).count();
  if (count == batch * 2) return (arange(keys) < per_row(0)) & (arange(keys) >= per_row(batch));
  require_equal(count, batch, "a mask with one or two numbers for each row, or one for each key");
  return arange(keys) < per_row(0);
}

/// What the node adds to its scores, where `past` keys come before the first query. Nothing if it adds nothing.
Val ort_score_bias(const Call& call, const Val& query, const Size& keys, const Size& past, const Val& mask, Val bias) {
  const Val zero = scalar(0, query.type());
  if (mask) {
    const Val filter = where(unmasked_keys(mask, query.dim(0), keys), zero, call.real("mask_filter_value", -10000));
    bias = bias ? bias + filter : filter;
  }
  if (!call.flag("unidirectional") || query.dim(2) == 1) return bias;
  return where(arange(keys) <= unsqueeze(arange(query.dim(2)), 1) + amount(past), bias ? bias : zero, -HUGE_VAL);
}

/// From the queries, keys and values side by side. `past` and the second result are [2, B, H, P, D].
Vals self_attention(const Call& call, const Val& projected, const Val& mask, const Val& past, const Val& bias) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer")) {
    unsupported("Attention with do_rotary or past_present_share_buffer");
  }
  const Sizes widths = call.has("qkv_hidden_sizes") ? Sizes(call.integers("qkv_hidden_sizes"))
                                                    : Sizes(3, projected.of_rank(3).dim(2) / 3);
  require(widths.size() == 3, "three qkv_hidden_sizes");
  Vals parts;
  Size start;
  for (const Size& width : widths) {
    parts.push_back(split_heads(slice(projected, 2, start, width), call.size("num_heads", 0)));
    start += width;
  }
  for (int64_t i = 0; i < 2 && past; ++i) parts[i + 1] = concat({element(past.of_rank(5), 0, i), parts[i + 1]}, 2);
  const Size keys = parts[1].dim(2);
  const Val added = ort_score_bias(call, parts[0], keys, keys - parts[0].dim(2), mask, bias);
  return {attend(call, parts[0], parts[1], parts[2], added), call.wants(1) ? stack({parts[1], parts[2]}, 0) : Val()};
}

Vals lower_ort_attention(const Call& call) {
  refuse_inputs_from(call, 6);
  const Val projected = matmul(call[0], call[1]);
  return self_attention(call, call[2] ? projected + call[2] : projected, call[3], call[4], call[5]);
}

Vals lower_quantized_attention(const Call& call) {
  const auto real = [](const Val& x, const Val& scale, const Val& zero) {
    return apply(Fn::Dequantize, {x, scale, zero ? zero : scalar(0, x.type())});
  };
  const Val projected = matmul(real(call[0], call[3], call[6]), real(call[1], call[4], call[7])) + call[2];
  return self_attention(call, projected, call[5], call[8], {});
}

Vals lower_multi_head_attention(const Call& call) {
  refuse_inputs_from(call, 8);
  Vals parts{call[0], call[1], call[2]};
  // Packed as [B, S, H, 3, D] in the first input, or as [B, T, H, 2, D] in the second.
  const int64_t packed = call[0].rank() == 5 ? 0 : call[1].rank() == 5 ? 1 : 3;
  for (int64_t i = packed; i < 3; ++i) parts[i] = merge_heads(move_axis(element(call[packed], 3, i - packed), 2, 1));
  const Size width = parts[0].of_rank(3).dim(2);
  for (int64_t i = 0; i < 3; ++i) {
    // Keys and values that are already heads have had their bias.
    if (call[3] && parts[i].rank() == 3) parts[i] = parts[i] + slice(call[3], 0, width * i, parts[i].dim(2));
    parts[i] = split_heads(parts[i], call.size("num_heads", 0));
    if (i > 0 && call[5 + i]) parts[i] = concat({call[5 + i], parts[i]}, 2);
  }
  const Val added = ort_score_bias(call, parts[0], parts[1].dim(2), call[6] ? call[6].dim(2) : 0, call[4], call[5]);
  return {attend(call, parts[0], parts[1], parts[2], added), parts[1], parts[2]};
}

/// The cache at `length` positions, with `fresh` written from `starts` [B, 1] on.
Val updated_cache(const Val& past, const Val& fresh, const Val& starts, const Size& length) {
  const Val cache = past ? past : full(with_dim(fresh, 2, 0), 0, fresh.type());
  require_equal(cache.shape(), with_dim(fresh, 2, cache.dim(2)), "a cache of its batch, heads and width");
  return emit_fitting(op::Append{2, cache.dim(2), length}, {cache, fresh, reshape(starts, {fresh.dim(0)})});
}

/// The cache either grows to the total length, or has room to spare. Each row has its own length.
Vals lower_group_query_attention(const Call& call) {
  refuse_inputs_from(call, 11);
  if (call.integer("smooth_softmax", 0) == 1 || call.flag("qk_output")) unsupported("smooth_softmax or qk_output");
  const int64_t heads = call.size("num_heads", 0);
  const int64_t key_heads = call.size("kv_num_heads", 0);
  Vals parts{split_heads(call[0].of_rank(3), call[1] ? heads : heads + 2 * key_heads)};
  for (const int64_t i : {1, 2}) {
    parts.push_back(call[1] ? split_heads(call[i], key_heads)
                            : slice(parts[0], 1, heads + (i - 1) * key_heads, key_heads));
  }
  parts[0] = slice(parts[0], 1, 0, heads);
  const Size steps = parts[0].dim(2);
  const Size total = call[6].size();
  require_at_most(steps, total, "a total length that includes its queries");
  require_equal(call[5].count(), parts[0].dim(0), "a length for each row");
  // A first prompt starts at 0, however much of it is padding.
  const Val starts = maximum(along(cast(call[5], DType::I64), 0, 2) - amount(steps - 1), 0);
  const Val positions = starts + arange(steps);
  if (call.flag("do_rotary")) {
    const Val places = call[9] ? call[9].of_rank(2) : positions;
    for (const int64_t i : {0, 1}) {
      parts[i] = rotate_heads(parts[i], call[7].dim(1) * 2, gather(call[7], 0, places), gather(call[8], 0, places),
                              call.flag("rotary_interleaved"));
    }
  }
  const Size length = call[3] ? greatest(total, call[3].of_rank(4).dim(2)) : total;
  if (call[4]) require_equal(call[4].shape(), call[3].shape(), "as many values as keys");
  const Val keys = updated_cache(call[3], parts[1], starts, length);
  const Val values = updated_cache(call[4], parts[2], starts, length);
  const Val ages = unsqueeze(unsqueeze(positions, 1), 3) - arange(length);
  const int64_t window = call.size("local_window_size", -1, -1);
  const Val bias = call[10] ? pad_axis(call[10], -1, 0, length - total) : scalar(0, keys.type());
  const Val is_seen = window > 0 ? (ages >= 0) & (ages < amount(window)) : ages >= 0;
  return {attend(call, parts[0], keys, values, where(is_seen, bias, -HUGE_VAL)), keys, values};
}

Val lower_ort_rotary_embedding(const Call& call) {
  if (call.flag("is_packed_batching") || call.real("scale", 1) != 1) unsupported("is_packed_batching or a scale");
  const int64_t stated = call.size("rotary_embedding_dim", 0, 0);
  const Size turned = stated != 0 ? stated : call[2].of_rank(2).dim(1) * 2;
  const Val x = split_heads(call[0], stated != 0 ? call.integer("num_heads", 0) : call[0].dim(-1) / turned);
  const Val places = call[1].rank() == 2 ? call[1] : unsqueeze(arange(x.dim(2)), 0) + reshape(call[1], {});
  const auto rows = [&](const Val& cache) { return gather(slice(cache, 1, 0, turned / 2), 0, places); };
  const Val y = rotate_heads(x, turned, rows(call[2]), rows(call[3]), call.flag("interleaved"));
  return call[0].rank() == 3 ? merge_heads(y) : y;
}

Vals lower_embedding_layer(const Call& call) {
  const Val& tokens = call[0].of_rank(2);
  Val total = gather(call[2], 0, tokens) + gather(call[3], 0, call[8] ? call[8] : arange(tokens.dim(1)));
  if (call[1]) total = total + gather(call[4], 0, call[1]);
  const Val y = emit(op::Normalize{2, call.real("epsilon", 1e-12F)}, {total}) * call[5] + call[6];
  const Val lengths =
      call[7] ? squeeze(sum(cast(equal(call[7], 1), DType::I32), 1), 1) : full({tokens.dim(0)}, 0, DType::I32);
  return {y, lengths, total};
}

const Family kOrtAttention{
    "Attention",
    {
        {"com.microsoft::Attention",
         "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale "
         "unidirectional",
         lower_ort_attention, "Without do_rotary or a shared buffer."},
        {"com.microsoft::EmbedLayerNormalization", "epsilon mask_index_type", lower_embedding_layer},
        {"com.microsoft::GroupQueryAttention",
         "do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale smooth_softmax softcap",
         lower_group_query_attention, "Without sinks or a quantised cache."},
        {"com.microsoft::MultiHeadAttention", "mask_filter_value num_heads scale unidirectional",
         lower_multi_head_attention, "Without a shared buffer."},
        {"com.microsoft::QAttention",
         "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
         lower_quantized_attention, "Without do_rotary or a shared buffer."},
        {"com.microsoft::RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
         lower_ort_rotary_embedding},
    }};

}  // namespace
}  // namespace pn::importer
