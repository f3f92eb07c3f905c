#include <algorithm>
#include <cmath>

#include "cuda/lower/code.h"
#include "cuda/lower/kernel_writer.h"
#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"

namespace pn::cuda {
namespace {

const Knob kSpreadReductions({.name = "cuda:spread_reductions",
                              .per_site = true,
                              .help = "Reduce a few long rows in two steps, so that the whole GPU takes part."});

/// The largest sure divisor that is at most the square root.
int64_t middle_divisor(const Size& extent) {
  auto divisor = static_cast<int64_t>(std::sqrt(static_cast<double>(extent.typical())));
  while (!extent.is_multiple_of(divisor)) --divisor;
  return divisor;
}

/// Reduces the longest axis, or a factor of it, and then the rest. The parts are equal, so a mean of means is the mean.
ValueId reduce_in_steps(Graph& graph, ValueId input, const op::Reduce& reduce, const std::string& name) {
  const Sizes shape = graph[input].shape;
  const int64_t axis = std::ranges::max(reduce.axes, {}, [&](int64_t each) { return shape[each].typical(); });
  const int64_t factor = shape[axis].typical() > 1024 ? middle_divisor(shape[axis]) : 1;
  if (factor < 16) {
    const ValueId partial = add_in_fp32(graph, op::Reduce{reduce.combine, {axis}}, {input}, name + "/parts");
    return add_in_fp32(graph, reduce, {partial}, name + "/whole");
  }
  Sizes split = shape;
  split[axis] /= factor;
  Sizes parts = shape;
  parts[axis] = factor;
  split.insert(split.begin() + axis, factor);
  const ValueId folded = graph.add(op::Reshape{split}, {input});
  store_as(graph, folded, input);
  const ValueId partial = add_in_fp32(graph, op::Reduce{reduce.combine, {axis + 1}}, {folded}, name + "/parts");
  return add_in_fp32(graph, reduce, {graph.add(op::Reshape{parts}, {partial})}, name + "/whole");
}

ValueId normalize_in_steps(Graph& graph, const Node& node, const Shape& axes) {
  const op::Normalize& normalize = *node.as<op::Normalize>();
  const op::Reduce mean{op::Combine::Mean, axes};
  std::vector<ValueId> operands = node.inputs;
  if (normalize.centred) operands.push_back(reduce_in_steps(graph, operands[0], mean, node.name + "/mean"));
  // Each Map finds the deviation itself, which is cheaper than storing it.
  Expr square;
  int32_t deviation = square.input(0, DType::F32);
  if (normalize.centred) deviation = square.apply(Fn::Sub, deviation, square.input(1, DType::F32));
  Expr scaled = square;
  square.apply(Fn::Mul, deviation, deviation);
  const ValueId squares = add_in_fp32(graph, op::Map{square}, operands, node.name + "/squares");
  const int32_t variance = scaled.input(std::ssize(operands), DType::F32);
  const int32_t padded = scaled.apply(Fn::Add, variance, scaled.constant(normalize.epsilon, DType::F32));
  scaled.apply(Fn::Div, deviation, scaled.apply(Fn::Sqrt, padded));
  operands.push_back(reduce_in_steps(graph, squares, mean, node.name + "/variance"));
  return add_in_fp32(graph, op::Map{scaled}, operands, node.name + "/scaled");
}

bool has_few_long_rows(const Graph& graph, const Node& node) {
  const bool reduces = node.as<op::Reduce>() != nullptr;
  if (!reduces && !node.as<op::Normalize>()) return false;
  const Value& input = graph[node.inputs[0]];
  int64_t length = 1;
  for (const int64_t axis : row_axes(node, input.rank())) length *= input.shape[axis].typical();
  if (length < (reduces ? 3000 : 12000) || input.count().typical() / length > 1024 || input.count().typical() < 65536)
    return false;
  return register_name(input.logical_type()) == "f32";
}

ValueId in_steps(Graph& graph, const Node& node) {
  if (const auto* reduce = node.as<op::Reduce>()) return reduce_in_steps(graph, node.inputs[0], *reduce, node.name);
  return normalize_in_steps(graph, node, row_axes(node, graph[node.inputs[0]].rank()));
}

}  // namespace

std::optional<Graph> spread_reductions(const Graph& graph, Choices& choices,
                                       const std::unordered_map<ValueId, PixelRows>& spared) {
  const auto is_chosen = [&](const Graph& source, const Node& node) {
    return has_few_long_rows(source, node) && !spared.contains(node.outputs[0]) &&
           choices.on(kSpreadReductions, node.name);
  };
  return rebuild_nodes(graph, is_chosen, in_steps);
}

}  // namespace pn::cuda
