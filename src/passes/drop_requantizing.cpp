// Quantisers wrap every operator in Quantize and Dequantize, even those that only move data. Rounding a value to the
// grid that it already lies on does nothing.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kDropRequantizing({.name = "drop_requantizing",
                              .help = "Drop a Q/DQ pair whose input already lies on the same grid."});

/// Whether two Quantize or Dequantize nodes have the same single scale and zero point.
bool have_same_grid(const Rewriter& graph, const Node& a, const Node& b) {
  for (const size_t operand : {1, 2}) {
    const Tensor* first = graph.constant(a.inputs[operand]);
    const Tensor* second = graph.constant(b.inputs[operand]);
    if (!first || !second || first->count() != 1 || first->type() != second->type() ||
        first->bytes() != second->bytes()) {
      return false;
    }
  }
  return true;
}

bool lies_on_grid(const Rewriter& graph, ValueId value, const Node& grid, int steps_left = 6) {
  const Node* node = graph.producer(value);
  if (!node || steps_left == 0) return false;
  if (function_of(*node) == Fn::Dequantize) return have_same_grid(graph, *node, grid);
  const auto* pool = node->as<op::Pool>();
  const bool only_moves = is_view(node->op) || node->as<op::Upsample>() || (pool && pool->combine == op::Combine::Max);
  return only_moves && lies_on_grid(graph, node->inputs[0], grid, steps_left - 1);
}

ValueId drop_idle_pair(Rewriter& graph, const Node& node) {
  const Node* quantize = function_of(node) == Fn::Dequantize ? graph.made_by(node.inputs[0], Fn::Quantize) : nullptr;
  if (!quantize || size_of(graph[node.inputs[0]].type) != 1 || !have_same_grid(graph, node, *quantize)) return kNone;
  const ValueId x = quantize->inputs[0];
  return graph.shape(x) == graph.shape(node.outputs[0]) && lies_on_grid(graph, x, node) ? x : kNone;
}

}  // namespace

bool drop_requantizing(Graph& graph, Choices& choices) {
  return choices.on(kDropRequantizing) && Rewriter::sweep(graph, "exact", drop_idle_pair);
}

}  // namespace pn::passes
