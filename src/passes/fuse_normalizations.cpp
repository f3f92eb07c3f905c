// Recognises normalisations that are spelled out:
//
//   RMSNorm    c / sqrt(mean(c * c) + epsilon)
//   LayerNorm  the same, with c = x - mean(x)
//   Softmax    e / sum(e), with e = exp(x) or exp(x - max(x))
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

/// A Mean may be written as a scaled Sum.
std::optional<Reduction> as_reduction(const Rewriter& graph, ValueId value, op::Combine combine) {
  if (const auto scaled = as_scaled(graph, value); scaled && combine == op::Combine::Mean) {
    const auto sum = as_reduction(graph, scaled->operand, op::Combine::Sum);
    return sum && is_about(scaled->number * graph[sum->input].count(), graph[value].count()) ? sum : std::nullopt;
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

/// For numerator / sqrt(radicand).
ValueId fuse_normalize(Rewriter& graph, ValueId numerator, ValueId radicand) {
  const WithScalar variance = with_scalar(graph, radicand, Fn::Add).value_or(WithScalar{radicand, 0});
  const auto mean = as_reduction(graph, variance.operand, op::Combine::Mean);
  const Node* square = mean ? graph.made_by(mean->input, Fn::Mul) : nullptr;
  if (!mean || !square || mean->axes.empty() || square->inputs != std::vector{numerator, numerator}) return kNone;
  const ValueId uncentred = shifted_by_own(graph, numerator, op::Combine::Mean, mean->axes);
  return normalize_over(graph, uncentred == kNone ? numerator : uncentred, mean->axes, variance.number,
                        uncentred != kNone);
}

ValueId fuse_quotient(Rewriter& graph, ValueId numerator, ValueId divisor) {
  if (const Node* root = graph.made_by(divisor, Fn::Sqrt)) return fuse_normalize(graph, numerator, root->inputs[0]);
  const Node* exponential = graph.made_by(numerator, Fn::Exp);
  const auto sum = as_reduction(graph, divisor, op::Combine::Sum);
  if (!exponential || !sum || sum->input != numerator || sum->axes.size() != 1) return kNone;
  const ValueId unshifted = shifted_by_own(graph, exponential->inputs[0], op::Combine::Max, sum->axes);
  return graph.add(op::Softmax{sum->axes[0]}, {unshifted == kNone ? exponential->inputs[0] : unshifted});
}

ValueId fuse_normalization(Rewriter& graph, const Node& node) {
  const Fn function = function_of(node);
  const Value& result = graph[node.outputs[0]];
  if ((function != Fn::Div && function != Fn::Mul) || !is_float(result.type) || result.count() == 0) return kNone;
  for (int side = 0; side < (function == Fn::Mul ? 2 : 1); ++side) {
    const ValueId numerator = node.inputs[side];
    const ValueId other = node.inputs[1 - side];
    if (graph.shape(numerator) != result.shape) continue;
    const ValueId divisor = function == Fn::Div ? other : reciprocal_of(graph, other);
    ValueId fused = divisor == kNone ? kNone : fuse_quotient(graph, numerator, divisor);
    if (const auto power = with_scalar(graph, other, Fn::Pow); power && power->number == -0.5 && function == Fn::Mul) {
      fused = fuse_normalize(graph, numerator, power->operand);
    }
    if (fused != kNone) return fused;
  }
  return kNone;
}

}  // namespace

bool fuse_normalizations(Graph& graph, Choices& choices) {
  return choices.on(kFuseNormalizations) && Rewriter::sweep(graph, "normal", fuse_normalization);
}

}  // namespace pn::passes
