// Moves a norm's scale and shift into the product after it, so that a GPU need not store the norm's result:
//
//   (n s + t) W = n (s W) + t W
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kFoldNormScales({.name = "cuda:fold_norm_scales",
                            .help = "Fold a norm's scale and shift into the weights of the products that read it."});

/// Fewer rows are a decoder's, whose kernels take the whole norm along. More weights are a vocabulary's, often shared.
constexpr int64_t kFewRows = 16, kMostFoldedWeights = int64_t{1} << 24;

/// If `value` is function(operand, a constant for each column), gives that constant and moves on to the operand.
std::optional<Tensor> peel_constant(const Rewriter& graph, ValueId& value, Fn function) {
  const Node* node = graph.made_by(value, function);
  if (node == nullptr) return std::nullopt;
  const int side = graph.constant(node->inputs[1]) ? 0 : 1;
  const Tensor* constant = graph.constant(node->inputs[1 - side]);
  if (!constant || constant->shape().empty() || constant->count() != constant->shape().back() ||
      graph.shape(value).back() != constant->count() || graph.shape(node->inputs[side]) != graph.shape(value)) {
    return std::nullopt;
  }
  value = node->inputs[side];
  return constant->converted(DType::F32);
}

ValueId fold_norm_scale(Rewriter& graph, const Node& node) {
  const Tensor* weights = node.as<op::MatMul>() ? graph.constant(node.inputs[1]) : nullptr;
  if (!weights || weights->shape().size() != 2 || weights->count() == 0 || weights->count() > kMostFoldedWeights ||
      (weights->type() != DType::F32 && weights->type() != DType::F16)) {
    return kNone;
  }
  const int64_t depth = weights->shape()[0], channels = weights->shape()[1];
  const Node* reshape = graph.made_by<op::Reshape>(node.inputs[0]);
  ValueId rows = reshape ? reshape->inputs[0] : node.inputs[0];
  if (graph[rows].count().typical() <= kFewRows * depth || graph.shape(rows).back() != depth) return kNone;
  const std::optional<Tensor> shift = peel_constant(graph, rows, Fn::Add), scale = peel_constant(graph, rows, Fn::Mul);
  const Node* norm = graph.made_by<op::Normalize>(rows);
  if ((!shift && !scale) || !norm || norm->as<op::Normalize>()->first_axis != graph[rows].rank() - 1) return kNone;

  const Tensor exact = weights->converted(DType::F32);
  Tensor scaled(DType::F32, weights->shape());
  std::vector<double> sums(channels);
  constexpr int64_t kColumnsOfTask = 256;
  parallel_for(ceil_div(channels, kColumnsOfTask), [&](int64_t task) {
    const float* from = exact.as<float>().data();
    float* to = scaled.as<float>().data();
    const int64_t end = std::min(channels, (task + 1) * kColumnsOfTask);
    for (int64_t row = 0; row < depth; ++row, from += channels, to += channels) {
      const float factor = scale ? scale->as<float>()[row] : 1, term = shift ? shift->as<float>()[row] : 0;
      for (int64_t i = task * kColumnsOfTask; i < end; ++i) to[i] = from[i] * factor, sums[i] += from[i] * term;
    }
  });
  const Tensor bias = Tensor::from_floats({channels}, std::vector<float>(sums.begin(), sums.end()));
  const auto fits_fp16 = [](float number) { return std::abs(number) <= 4096; };
  if (!std::ranges::all_of(scaled.as<float>(), fits_fp16) || !std::ranges::all_of(bias.as<float>(), fits_fp16))
    return kNone;
  const DType type = weights->type();
  const ValueId product =
      graph.add(node.op, {graph.reshape(rows, graph.shape(node.inputs[0])), graph.add_constant(scaled.converted(type))},
                node.name);
  return shift ? graph.apply(Fn::Add, {product, graph.add_constant(bias.converted(type))}) : product;
}

}  // namespace

bool fold_norm_scales(Graph& graph, Choices& choices) {
  return choices.on(kFoldNormScales) && Rewriter::sweep(graph, "norm scale", fold_norm_scale);
}

}  // namespace pn::passes
