// Folds a constant scale or shift for each channel, such as a BatchNorm, into the weights and bias next to it:
//
//   (W x + b) s + t = (W s) x + (b s + t)        W (x s) + b = (W s) x + b
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kFoldAffine({.name = "fold_affine",
                        .help = "Fold scales, shifts and BatchNorm into the weights of the layer next to them."});

/// operand * scale + shift, with one entry for each channel.
struct Affine {
  ValueId operand = kNone;
  std::vector<float> scale, shift;
  bool scales = false;
};

/// Empty unless the constant is finite and varies along `axis` of `shape` alone.
std::vector<float> per_channel(const Tensor& tensor, const Sizes& shape, int64_t axis) {
  if (!shape[axis].is_number() || with_rank(tensor.shape(), std::ssize(shape))[axis] != tensor.count()) return {};
  std::vector<float> values(shape[axis].number());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.real(i % tensor.count());
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); }) ? values : std::vector<float>{};
}

std::optional<Affine> as_affine(const Rewriter& graph, ValueId value, int64_t axis) {
  const Node* node = graph.producer(value);
  const Fn function = node ? function_of(*node) : Fn::Input;
  if (function < Fn::Add || function > Fn::Div || graph[value].rank() < 2) return std::nullopt;
  const int side = graph.constant(node->inputs[1]) ? 0 : 1;
  const Tensor* constant = graph.constant(node->inputs[1 - side]);
  if (!constant || (side == 1 && !commutes(function)) || graph.shape(node->inputs[side]) != graph.shape(value)) {
    return std::nullopt;
  }
  std::vector<float> numbers = per_channel(*constant, graph.shape(value), axis);
  if (numbers.empty()) return std::nullopt;
  for (float& number : numbers) {
    if (function == Fn::Sub) number = -number;
    if (function == Fn::Div) number = 1 / number;
    if (!std::isfinite(number)) return std::nullopt;
  }
  Affine affine{node->inputs[side], std::vector(numbers.size(), 1.0F), std::vector(numbers.size(), 0.0F),
                function >= Fn::Mul};
  (affine.scales ? affine.scale : affine.shift) = std::move(numbers);
  return affine;
}

/// Only FP32 weights: narrower ones would be rounded a second time.
bool has_plain_weights(const Rewriter& graph, const Node* node) {
  return node && is_product(*node) && std::all_of(node->inputs.begin() + 1, node->inputs.end(), [&](ValueId id) {
           return graph.constant(id) && graph[id].type == DType::F32 && graph[id].count() != 0;
         });
}

/// Scales axis 0 of a filter [A, B, ...], or axis 1, which counts on through the groups.
ValueId scaled_filter(Rewriter& graph, ValueId filter, int64_t axis, const std::vector<float>& scale) {
  const Shape shape = graph.shape(filter).numbers();
  Tensor result(DType::F32, shape);
  const std::span<const float> from = graph.constant(filter)->as<float>();
  const std::span<float> to = result.as<float>();
  const int64_t taps = result.count() / (shape[0] * shape[1]);
  const int64_t rows_in_group = axis == 0 ? 1 : shape[0] / (std::ssize(scale) / shape[1]);
  for (int64_t row = 0, i = 0; row < shape[0]; ++row) {
    for (int64_t column = 0; column < shape[1]; ++column) {
      const float factor = scale[axis == 0 ? row : row / rows_in_group * shape[1] + column];
      for (const int64_t end = i + taps; i < end; ++i) to[i] = from[i] * factor;
    }
  }
  return graph.add_constant(std::move(result));
}

ValueId add_bias_constant(Rewriter& graph, const std::vector<float>& bias) {
  return graph.add_constant(Tensor::from_floats({std::ssize(bias)}, bias));
}

ValueId fold_after_conv(Rewriter& graph, const Node& node) {
  const auto affine = as_affine(graph, node.outputs[0], 1);
  const Node* conv = affine && graph.used_once(affine->operand) ? graph.producer(affine->operand) : nullptr;
  if (!affine || !has_plain_weights(graph, conv) || conv->as<op::MatMul>()) return kNone;
  std::vector<float> bias = affine->shift;
  for (size_t i = 0; i < bias.size(); ++i) bias[i] += graph.constant(conv->inputs[2])->real(i) * affine->scale[i];
  ValueId filter = conv->inputs[1];
  if (affine->scales) filter = scaled_filter(graph, filter, conv->as<op::Conv>() ? 0 : 1, affine->scale);
  return graph.add(conv->op, {conv->inputs[0], filter, add_bias_constant(graph, bias)}, conv->name);
}

/// A MatMul has no bias of its own, so one Add stays after it.
ValueId fold_after_matmul(Rewriter& graph, const Node& node) {
  const int64_t axis = graph[node.outputs[0]].rank() - 1;
  const auto affine = as_affine(graph, node.outputs[0], axis);
  if (!affine || !graph.used_once(affine->operand)) return kNone;
  const auto old_bias = as_affine(graph, affine->operand, axis);
  if (old_bias ? old_bias->scales || !graph.used_once(old_bias->operand) : !affine->scales) return kNone;
  ValueId product = old_bias ? old_bias->operand : affine->operand;
  const Node* matmul = graph.made_by<op::MatMul>(product);
  if (!has_plain_weights(graph, matmul) || graph[matmul->inputs[1]].rank() != 2) return kNone;
  if (affine->scales) {
    const ValueId weights = scaled_filter(graph, matmul->inputs[1], 1, affine->scale);
    product = graph.add(matmul->op, {matmul->inputs[0], weights}, matmul->name);
  }
  if (!old_bias) return product;
  std::vector<float> bias = affine->shift;
  for (size_t i = 0; i < bias.size(); ++i) bias[i] += old_bias->shift[i] * affine->scale[i];
  return graph.apply(Fn::Add, {product, add_bias_constant(graph, bias)});
}

/// A shift is left alone: padding would not get it. So is a scale that could push FP16 weights out of range.
ValueId fold_before_conv(Rewriter& graph, const Node& node) {
  if (!has_plain_weights(graph, &node) || !graph.used_once(node.inputs[0])) return kNone;
  const auto affine = as_affine(graph, node.inputs[0], 1);
  const auto is_moderate = [](float scale) { return std::abs(scale) >= 1.0F / 256 && std::abs(scale) <= 256; };
  if (!affine || !affine->scales || !std::ranges::all_of(affine->scale, is_moderate)) return kNone;
  return graph.add(node.op, {affine->operand, scaled_filter(graph, node.inputs[1], 1, affine->scale), node.inputs[2]});
}

ValueId fold_affine_node(Rewriter& graph, const Node& node) {
  if (node.as<op::Conv>()) return fold_before_conv(graph, node);
  const ValueId folded = fold_after_conv(graph, node);
  return folded != kNone ? folded : fold_after_matmul(graph, node);
}

}  // namespace

bool fold_affine(Graph& graph, Choices& choices) {
  return choices.on(kFoldAffine) && Rewriter::sweep(graph, "affine", fold_affine_node);
}

}  // namespace pn::passes
