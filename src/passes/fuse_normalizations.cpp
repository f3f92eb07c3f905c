// Recognises normalisations that are spelled out:
//
//   RMSNorm    c / sqrt(mean(c * c) + epsilon)
//   LayerNorm  the same, with c = x - mean(x). The variance may be max(mean(x * x) - mean(x) * mean(x), 0).
//   Softmax    e / sum(e), with e = exp(x) or exp(x - max(x))
//
// TensorFlow and Flax multiply the gain into s = 1 / sqrt(...) first, and TensorFlow writes x * s + (b - mean(x) * s).
#include <algorithm>

#include "passes/passes.h"
#include "passes/scalars.h"

namespace pn::passes {
namespace {

const Knob kFuseNormalizations(
    {.name = "fuse_normalizations",
     .help = "Treat LayerNorm, RMSNorm and Softmax as one layer where they are spelled out."});

struct Reduction {
  ValueId input = kNone;
  Shape axes;
};

Size reduced_count(const Rewriter& graph, const Reduction& reduction) {
  Size count = 1;
  for (const int64_t axis : reduction.axes) count *= graph.shape(reduction.input)[axis];
  return count;
}

/// Whether the value is that size, as one float.
bool holds_size(const Rewriter& graph, ValueId value, const Size& size) {
  while (const Node* reshape = graph.made_by<op::Reshape>(value)) value = reshape->inputs[0];
  const Node* cast = graph.made_by(value, Fn::Cast);
  const op::Count* count = cast ? graph.counted(cast->inputs[0]) : nullptr;
  return count && count->count == 1 && count->first == size;
}

/// A Mean may be written as a scaled Sum, or as a Sum over its open length.
std::optional<Reduction> as_reduction(const Rewriter& graph, ValueId value, op::Combine combine) {
  if (const auto scaled = as_scaled(graph, value); scaled && combine == op::Combine::Mean) {
    const auto sum = as_reduction(graph, scaled->operand, op::Combine::Sum);
    const Size count = sum ? reduced_count(graph, *sum) : 0;
    return count.is_number() && is_about(scaled->number * count.number(), 1) ? sum : std::nullopt;
  }
  if (const Node* division = graph.made_by(value, Fn::Div); division && combine == op::Combine::Mean) {
    const auto sum = as_reduction(graph, division->inputs[0], op::Combine::Sum);
    const bool is_mean = sum && graph.shape(division->inputs[0]) == graph.shape(value) &&
                         holds_size(graph, division->inputs[1], reduced_count(graph, *sum));
    return is_mean ? sum : std::nullopt;
  }
  const Node* node = graph.made_by<op::Reduce>(value);
  if (!node || node->as<op::Reduce>()->combine != combine) return std::nullopt;
  return Reduction{node->inputs[0], node->as<op::Reduce>()->axes};
}

/// The x of x - combine(x) over `axes`, or kNone.
ValueId shifted_by_own(const Rewriter& graph, ValueId value, op::Combine combine, const Shape& axes) {
  const Node* difference = graph.made_by(value, Fn::Sub);
  const auto shift = difference ? as_reduction(graph, difference->inputs[1], combine) : std::nullopt;
  return shift && shift->input == difference->inputs[0] && shift->axes == axes ? shift->input : kNone;
}

/// The d of 1 / d, or kNone.
ValueId reciprocal_of(const Rewriter& graph, ValueId value) {
  const Node* division = graph.made_by(value, Fn::Div);
  return division && graph.scalar(division->inputs[0]) == 1.0 ? division->inputs[1] : kNone;
}

/// Applies Normalize over any axes, by moving them to the end and back.
ValueId normalize_over(Rewriter& graph, ValueId x, const Shape& axes, double epsilon, bool centred) {
  Shape order = identity_order(graph[x].rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  const op::Normalize normalize{graph[x].rank() - std::ssize(axes), epsilon, centred};
  if (std::ranges::is_sorted(order)) return graph.add(normalize, {x});
  const ValueId moved = graph.add(op::Transpose{order}, {x});
  return graph.add(op::Transpose{inverse_order(order)}, {graph.add(normalize, {moved})});
}

/// The x of x * x, or kNone.
ValueId squared(const Rewriter& graph, ValueId value) {
  const Node* product = graph.made_by(value, Fn::Mul);
  return product && product->inputs[0] == product->inputs[1] ? product->inputs[0] : kNone;
}

bool is_mean_of(const Rewriter& graph, ValueId value, const Reduction& wanted) {
  const auto mean = as_reduction(graph, value, op::Combine::Mean);
  return mean && mean->input == wanted.input && mean->axes == wanted.axes;
}

/// sqrt(epsilon + the mean square of `input`, about its mean if `centred`).
struct Deviation : Reduction {
  bool centred = false;
  double epsilon = 0;
};

std::optional<Deviation> as_deviation(const Rewriter& graph, ValueId radicand) {
  const WithScalar variance = with_scalar(graph, radicand, Fn::Add).value_or(WithScalar{radicand, 0});
  const Node* clamp = graph.made_by(variance.operand, Fn::Relu);
  const ValueId unclamped = clamp ? clamp->inputs[0] : variance.operand;
  const Node* difference = graph.made_by(unclamped, Fn::Sub);
  const auto mean = as_reduction(graph, difference ? difference->inputs[0] : unclamped, op::Combine::Mean);
  if (!mean || mean->axes.empty()) return std::nullopt;
  Deviation deviation{{squared(graph, mean->input), mean->axes}, difference != nullptr, variance.number};
  if (deviation.input == kNone) return std::nullopt;
  if (difference) {
    const ValueId own_mean = squared(graph, difference->inputs[1]);
    if (own_mean == kNone || !is_mean_of(graph, own_mean, deviation)) return std::nullopt;
  }
  if (const ValueId x = shifted_by_own(graph, deviation.input, op::Combine::Mean, deviation.axes); x != kNone) {
    deviation.input = x;
    deviation.centred = true;
  }
  return deviation;
}

/// The deviation in sqrt(...).
std::optional<Deviation> as_root(const Rewriter& graph, ValueId value) {
  const Node* root = graph.made_by(value, Fn::Sqrt);
  return root ? as_deviation(graph, root->inputs[0]) : std::nullopt;
}

/// The deviation in 1 / sqrt(...).
std::optional<Deviation> as_inverse_root(const Rewriter& graph, ValueId value) {
  if (const ValueId divisor = reciprocal_of(graph, value); divisor != kNone) return as_root(graph, divisor);
  const auto power = with_scalar(graph, value, Fn::Pow);
  return power && power->number == -0.5 ? as_deviation(graph, power->operand) : std::nullopt;
}

/// gain / deviation, where the gain may be kNone.
struct Scale {
  Deviation deviation;
  ValueId gain = kNone;
};

std::optional<Scale> as_scale(const Rewriter& graph, ValueId value) {
  if (const auto deviation = as_inverse_root(graph, value)) return Scale{*deviation};
  const Node* product = graph.made_by(value, Fn::Mul);
  for (int side = 0; product && side < 2; ++side) {
    const auto deviation = as_inverse_root(graph, product->inputs[side]);
    if (deviation && graph.constant(product->inputs[1 - side])) return Scale{*deviation, product->inputs[1 - side]};
  }
  return std::nullopt;
}

ValueId normalize(Rewriter& graph, const Scale& scale) {
  const Deviation& by = scale.deviation;
  const ValueId normal = normalize_over(graph, by.input, by.axes, by.epsilon, by.centred);
  return scale.gain == kNone ? normal : graph.apply(Fn::Mul, {normal, scale.gain});
}

/// For numerator * scale.
ValueId fuse_scaled(Rewriter& graph, ValueId numerator, const Scale& scale) {
  const Deviation& by = scale.deviation;
  const ValueId x = by.centred ? shifted_by_own(graph, numerator, op::Combine::Mean, by.axes) : numerator;
  return x == by.input ? normalize(graph, scale) : kNone;
}

/// What `product` multiplies `factor` by, or kNone.
ValueId other_factor(const Rewriter& graph, ValueId product, ValueId factor) {
  const Node* node = graph.made_by(product, Fn::Mul);
  if (!node || std::ranges::count(node->inputs, factor) == 0) return kNone;
  return node->inputs[node->inputs[0] == factor ? 1 : 0];
}

/// For x * s + offset, where the offset is b - mean(x) * s, or -mean(x) * s with or without + b.
ValueId fuse_offset(Rewriter& graph, ValueId x, ValueId s, ValueId offset) {
  const auto scale = as_scale(graph, s);
  if (!scale || !scale->deviation.centred || scale->deviation.input != x) return kNone;
  const auto is_scaled_mean = [&](ValueId product, bool negated) {
    const ValueId factor = other_factor(graph, product, s);
    const Node* negation = factor == kNone ? nullptr : graph.made_by(factor, Fn::Neg);
    return factor != kNone && negated == (negation != nullptr) &&
           is_mean_of(graph, negation ? negation->inputs[0] : factor, scale->deviation);
  };
  if (is_scaled_mean(offset, true)) return normalize(graph, *scale);
  const Node* sum = graph.made_by(offset, Fn::Add);
  const Node* both = sum ? sum : graph.made_by(offset, Fn::Sub);
  for (int side = sum ? 0 : 1; both && side < 2; ++side) {
    const ValueId shift = both->inputs[1 - side];
    if (is_scaled_mean(both->inputs[side], sum != nullptr))
      return graph.apply(Fn::Add, {normalize(graph, *scale), shift});
  }
  return kNone;
}

/// For numerator / divisor.
ValueId fuse_quotient(Rewriter& graph, ValueId numerator, ValueId divisor) {
  if (const auto deviation = as_root(graph, divisor)) return fuse_scaled(graph, numerator, {*deviation});
  const Node* exponential = graph.made_by(numerator, Fn::Exp);
  const auto sum = as_reduction(graph, divisor, op::Combine::Sum);
  if (!exponential || !sum || sum->input != numerator || sum->axes.size() != 1) return kNone;
  const ValueId unshifted = shifted_by_own(graph, exponential->inputs[0], op::Combine::Max, sum->axes);
  return graph.add(op::Softmax{sum->axes[0]}, {unshifted == kNone ? exponential->inputs[0] : unshifted});
}

/// For numerator * factor.
ValueId fuse_product(Rewriter& graph, ValueId numerator, ValueId factor) {
  if (const auto scale = as_scale(graph, factor)) return fuse_scaled(graph, numerator, *scale);
  const ValueId divisor = reciprocal_of(graph, factor);
  return divisor == kNone ? kNone : fuse_quotient(graph, numerator, divisor);
}

/// For term + offset.
ValueId fuse_sum(Rewriter& graph, ValueId term, ValueId offset) {
  const Node* product = graph.made_by(term, Fn::Mul);
  for (int side = 0; product && side < 2; ++side) {
    const ValueId x = product->inputs[side];
    if (graph.shape(x) != graph.shape(term)) continue;
    if (const ValueId fused = fuse_offset(graph, x, product->inputs[1 - side], offset); fused != kNone) return fused;
  }
  return kNone;
}

ValueId fuse_normalization(Rewriter& graph, const Node& node) {
  const Fn function = function_of(node);
  const Value& result = graph[node.outputs[0]];
  const bool may_end_one = function == Fn::Div || function == Fn::Mul || function == Fn::Add;
  if (!may_end_one || !is_float(result.type) || result.count() == 0) return kNone;
  const auto fuse = function == Fn::Div ? fuse_quotient : function == Fn::Mul ? fuse_product : fuse_sum;
  for (int side = 0; side < (commutes(function) ? 2 : 1); ++side) {
    if (graph.shape(node.inputs[side]) != result.shape) continue;
    if (const ValueId fused = fuse(graph, node.inputs[side], node.inputs[1 - side]); fused != kNone) return fused;
  }
  return kNone;
}

}  // namespace

bool fuse_normalizations(Graph& graph, Choices& choices) {
  return choices.on(kFuseNormalizations) && Rewriter::sweep(graph, "normal", fuse_normalization);
}

}  // namespace pn::passes
