#include "onnx/operators/attention.h"

#include <algorithm>
#include <cmath>

#include "onnx/lowering/region.h"

namespace pn::importer {
namespace {

double score_scale(const Call& call, const Val& query) {
  return call.has("scale") ? call.real("scale", 0) : default_scale(query);
}

/// What the mask, causality, the window and the key lengths add to the scores; nothing if there are none.
Val attention_bias(const Call& call, const Val& query, const Size& keys) {
  Val bias;
  const auto allow_only = [&](const Val& allowed) {
    bias = where(allowed, bias ? bias : scalar(0, query.type()), -HUGE_VAL);
  };
  if (const Val& mask = call[3]) {
    // Only a padded cache is likely to be longer than its mask. Otherwise open sizes are taken to be equal.
    const Size missing = call[6] || surely_at_most(mask.dim(-1), keys) ? greatest(keys - mask.dim(-1), 0) : 0;
    if (mask.type() == DType::Bool) {
      allow_only(pad_axis(mask, -1, 0, missing));
    } else {
      bias = pad_axis(cast(mask, query.type()), -1, 0, missing, -HUGE_VAL);
    }
  }
  const Val lengths = call[6] ? along(call[6], 0, 4) : Val();
  if (lengths) allow_only(arange(keys) < lengths);
  const int64_t left = call.size("left_window_size", -1, -1);
  const int64_t right = call.flag("is_causal") ? 0 : call.size("right_window_size", -1, -1);
  if (left < 0 && right < 0) return bias;
  const Val first = lengths ? lengths - amount(query.dim(2)) : as_data(call[4] ? call[4].dim(2) : 0);
  const Val position = first + unsqueeze(arange(query.dim(2)), 1);
  if (left >= 0) allow_only(arange(keys) >= position - static_cast<double>(left));
  if (right >= 0) allow_only(arange(keys) <= position + static_cast<double>(right));
  return bias;
}

/// A query that may see no key gives zeros, where a softmax would give NaN.
Val without_blind_rows(const Val& rows, const Val& bias) {
  if (!bias) return rows;
  const Val blind = equal(reduce(op::Combine::Max, bias, {-1}), -HUGE_VAL);
  const bool never = blind.is_constant() && std::ranges::count(blind.integers(), 1) == 0;
  return never ? rows : where(blind, 0, rows);
}

Vals lower_attention(const Call& call) {
  const Val query = split_heads(call[0], call.integer("q_num_heads", 0));
  const auto present = [&](const Val& now, const Val& past) {
    const Val heads = split_heads(now, call.integer("kv_num_heads", 0));
    return past ? concat({past, heads}, 2) : heads;
  };
  Vals results{{}, present(call[1], call[4]), present(call[2], call[5])};
  const Val keys = shared_heads(results[1], query.dim(1));
  const Val values = shared_heads(results[2], query.dim(1));
  const Val bias = attention_bias(call, query, keys.dim(2));
  // Causality alone always leaves the first key.
  const Val blinding = call[3] || call[6] || call.integer("left_window_size", -1) >= 0 ? bias : Val();
  const double cap = call.real("softcap", 0);
  Val y;
  if (cap <= 0 && !call.wants(3)) {
    const op::Attention attention{score_scale(call, query)};
    y = without_blind_rows(bias ? emit(attention, {query, keys, values, bias}) : emit(attention, {query, keys, values}),
                           blinding);
  } else {
    Vals stages{matmul(query, transposed(keys)) * score_scale(call, query)};
    stages.push_back(cap > 0 ? apply(Fn::Tanh, stages[0] / cap) * cap : stages[0]);
    stages.push_back(bias ? stages[1] + bias : stages[1]);
    stages.push_back(without_blind_rows(emit(op::Softmax{3}, {stages[2]}), blinding));
    const size_t shown = call.integer("qk_matmul_output_mode", 0);
    require(shown < stages.size(), "a qk_matmul_output_mode from 0 to 3");
    results.push_back(stages[shown]);
    y = matmul(stages[3], values);
  }
  results[0] = call[0].rank() == 3 ? merge_heads(y) : y;
  return results;
}

Val lower_flex_attention(const Call& call) {
  const Val& query = call[0].of_rank(4);
  const DType type = call.element("softmax_precision", computing_type(query.type()));
  const auto modified = [&](const char* name, const Val& x) {
    if (!call.has(name)) return x;
    const Vals results = call.run(call.graph(name), {x});
    require(results.size() == 1, "modifiers with one output");
    return results[0];
  };
  const auto heads = [&](const Val& x) { return shared_heads(cast(x.of_rank(4), type), query.dim(1)); };
  const Val scores = matmul(heads(query), transposed(heads(call[1]))) * score_scale(call, query);
  return cast(matmul(modified("prob_mod", emit(op::Softmax{3}, {modified("score_mod", scores)})), heads(call[2])),
              query.type());
}

Vals lower_linear_attention(const Call& call) {
  const auto rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t key_heads = call.size("kv_num_heads", 0);
  const int64_t heads = std::max(key_heads, call.size("v_num_heads", 0, 0));
  Sizes widths;
  for (const Val& input : call.inputs()) widths.push_back(input ? input.dim(-1) : 0);
  fixed(widths, "the widths of its inputs");
  const auto headed = [](const Val& x, const Size& count) {
    return split_heads(cast(x.of_rank(3), DType::F32), count);
  };
  Val query = headed(call[0], call.size("q_num_heads", 0));
  query = shared_heads(query, greatest(heads, query.dim(1)));
  const Val keys = shared_heads(headed(call[1], key_heads), heads);
  const Val values = headed(call[2], heads);
  const Val decay = rule.starts_with("gated") ? apply(Fn::Exp, headed(call[4], heads)) : Val();
  const Val beta = rule.ends_with("delta") ? headed(call[5], call[5].dim(2)) : Val();
  const DType state_type = call[3] ? call[3].type() : call[0].type();
  const Val first_state =
      call[3] ? cast(call[3], DType::F32) : full({query.dim(0), heads, keys.dim(3), values.dim(3)}, 0, DType::F32);

  const auto step = [&](const Val& time, const Vals& before) {
    const auto now = [&](const Val& x) { return gather(x, 2, unsqueeze(time, 0)); };
    Val state = decay ? before[0] * transposed(now(decay)) : before[0];
    const Val written = beta ? now(beta) * (now(values) - matmul(now(keys), state)) : now(values);
    state = state + transposed(now(keys)) * written;
    end_of_step();
    Vals results{state, squeeze(matmul(now(query), shared_heads(state, query.dim(1))), 2)};
    if (call.wants(2)) results.push_back(state);
    return results;
  };
  const Vals results = query.dim(2) != 0
                           ? iterate(query.dim(2), {first_state}, step)
                           : Vals{first_state, move_axis(full(with_dim(query, 3, values.dim(3)), 0, DType::F32), 2, 0),
                                  full(joined({0}, first_state.shape()), 0, DType::F32)};
  const double scale = call.real("scale", 0) != 0 ? call.real("scale", 0) : default_scale(keys);
  return {cast(merge_heads(move_axis(results[1], 0, 2) * scale), call[0].type()), cast(results[0], state_type),
          call.wants(2) ? cast(move_axis(results[2], 0, 1), state_type) : Val()};
}

Val lower_rotary_embedding(const Call& call) {
  const Val x = split_heads(call[0], call.integer("num_heads", 0));
  const Size turned = call.integer("rotary_embedding_dim", 0) != 0 ? call.size("rotary_embedding_dim", 0) : x.dim(3);
  const auto cache = [&](const Val& all) { return call[3] ? gather(all, 0, call[3]) : all; };
  const Val y = rotate_heads(x, turned, cache(call[1]), cache(call[2]), call.flag("interleaved"));
  return call[0].rank() == 3 ? merge_heads(y) : y;
}

const Family kAttention{
    "Attention",
    {
        {"Attention",
         "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
         "softmax_precision",
         lower_attention},
        {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", lower_linear_attention,
         "Step by step."},
        {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", lower_rotary_embedding},
        {"ai.onnx.preview::FlexAttention", "prob_mod scale score_mod softmax_precision", lower_flex_attention},
    }};

}  // namespace

Val split_heads(const Val& x, const Size& heads) {
  if (x.rank() == 4) return x;
  constexpr std::string_view kWhat = "a head count that divides its inputs' last axis";
  require(x.rank() == 3 && heads.high() > 0, kWhat);
  require_equal(x.dim(2) % heads, 0, kWhat);
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 2, 1);
}

Val merge_heads(const Val& x) { return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Val shared_heads(const Val& x, const Size& heads) {
  require_equal(heads % x.dim(1), 0, "a count of query heads that its key heads divide");
  if (x.dim(1) == heads) return x;
  const Val lifted = unsqueeze(x, 2);
  return reshape(broadcast(lifted, with_dim(lifted, 2, heads / x.dim(1))), with_dim(x, 1, heads));
}

double default_scale(const Val& heads) {
  return 1 / std::sqrt(static_cast<double>(fixed(heads.dim(3), "the width of a head")));
}

Val rotate_heads(const Val& x, const Size& turned, const Val& cosines, const Val& sines, bool interleaved) {
  const Val cosine = unsqueeze(cosines, 1);
  const Val sine = unsqueeze(sines, 1);
  const Val a = slice(x, 3, 0, turned / 2, interleaved ? 2 : 1);
  const Val b = slice(x, 3, interleaved ? 1 : turned / 2, turned / 2, interleaved ? 2 : 1);
  const Vals halves{a * cosine - b * sine, a * sine + b * cosine};
  const Val rotated = interleaved ? reshape(stack(halves, 4), with_dim(x, 3, turned)) : concat(halves, 3);
  return concat({rotated, slice(x, 3, turned, x.dim(3) - turned)}, 3);
}

}  // namespace pn::importer
