// The sum of two pointwise convolutions, as where a residual block changes its width, is one convolution of both
// inputs. Neither result is then stored.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/evaluate.h"

namespace pn::passes {
namespace {

const Knob kJoinConvolutions({.name = "cuda:join_convolutions",
                              .values = {"large", "all", "off"},
                              .per_site = true,
                              .is_structural = true,
                              .help = "Make one convolution of two pointwise ones that are added."});

/// Of the sum. With fewer, one of the two runs beside other layers for nothing.
constexpr int64_t kManySummed = 4'000'000;

const Node* pointwise_term(const Rewriter& graph, ValueId value, ValueId sum) {
  const Node* node = graph.made_by<op::Conv>(value);
  if (!node || !graph.used_once(value) || graph.shape(value) != graph.shape(sum) || !graph.constant(node->inputs[1]) ||
      !graph.constant(node->inputs[2])) {
    return nullptr;
  }
  const op::Conv& conv = *node->as<op::Conv>();
  const Shape& filter = graph.constant(node->inputs[1])->shape();
  const Shape none(conv.window.strides.size());
  // A model that quantises its layers' inputs gives each a grid of its own.
  const bool is_plain = conv.groups == 1 && element_count(filter) == filter[0] * filter[1] &&
                        conv.window.pad_before == none && conv.window.pad_after == none &&
                        !graph.made_by(node->inputs[0], Fn::Dequantize);
  return is_plain ? node : nullptr;
}

ValueId pixels_read(Rewriter& graph, const Node& node) {
  op::Slice slice{Sizes(graph[node.inputs[0]].rank()), {1, 1}, graph.shape(node.outputs[0])};
  slice.shape[1] = graph.shape(node.inputs[0])[1];
  std::ranges::copy(node.as<op::Conv>()->window.strides, std::back_inserter(slice.steps));
  return element_count(slice.steps) == 1 ? node.inputs[0] : graph.add(slice, {node.inputs[0]});
}

ValueId join_terms(Rewriter& graph, const Node& node, Choices& choices) {
  if (function_of(node) != Fn::Add) return kNone;
  const Node* first = pointwise_term(graph, node.inputs[0], node.outputs[0]);
  const Node* second = pointwise_term(graph, node.inputs[1], node.outputs[0]);
  if (!first || !second || graph[first->inputs[0]].type != graph[second->inputs[0]].type) return kNone;
  const std::string wanted = choices.get(kJoinConvolutions, first->name);
  if (wanted == "off" || (wanted == "large" && graph[node.outputs[0]].count().typical() < kManySummed)) return kNone;
  const auto joined = [&](const Op& op, size_t operand) {
    return graph.add_constant(reference::evaluate(
        op, {*graph.constant(first->inputs[operand]), *graph.constant(second->inputs[operand])})[0]);
  };
  op::Conv conv = *first->as<op::Conv>();
  std::ranges::fill(conv.window.strides, 1);
  const ValueId inputs = graph.add(op::Concat{1}, {pixels_read(graph, *first), pixels_read(graph, *second)});
  return graph.add(conv, {inputs, joined(op::Concat{1}, 1), joined(node.op, 2)}, first->name + "/Joined");
}

}  // namespace

bool join_convolutions(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "joined",
                         [&](Rewriter& rewriter, const Node& node) { return join_terms(rewriter, node, choices); });
}

}  // namespace pn::passes
