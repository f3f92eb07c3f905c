// A QOperator model pools and moves its bytes as integers, where a Q/DQ model does so between its pairs. Dequantizing
// first gives it the Q/DQ form, in which each pair becomes the storage of a value.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kDequantizeEarly({.name = "cpu:dequantize_early",
                             .help = "Pool a QOperator model's bytes as the real numbers that they stand for."});

const Knob kDequantizeEarlyOnGpu({.name = "cuda:dequantize_early", .help = kDequantizeEarly->help});

/// A positive scale keeps the order of numbers, so a largest one stays so.
bool only_picks(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  return node.as<op::Upsample>() || (pool && pool->combine == op::Combine::Max);
}

/// The largest of no bytes is a number, but that of no reals is not.
bool has_empty_windows(const op::Pool& pool) {
  for (size_t axis = 0; axis < pool.kernel.size(); ++axis) {
    const op::Window& window = pool.window;
    if (window.dilations[axis] != 1 || std::max(window.pad_before[axis], window.pad_after[axis]) >= pool.kernel[axis])
      return true;
  }
  return false;
}

bool dequantize_pickers(Graph& graph, Choices& choices, const Knob& knob) {
  return Rewriter::sweep(graph, "early", [&](Rewriter& rewriter, const Node& node) {
    const Node* picker = function_of(node) == Fn::Dequantize ? rewriter.producer(node.inputs[0]) : nullptr;
    if (!picker || !only_picks(*picker) || !(rewriter.scalar(node.inputs[1]).value_or(0) > 0)) return kNone;
    if (!rewriter.shape(node.inputs[1]).empty() || !rewriter.shape(node.inputs[2]).empty()) return kNone;
    const auto* pool = picker->as<op::Pool>();
    if ((pool && has_empty_windows(*pool)) || !choices.on(knob)) return kNone;
    const ValueId reals = rewriter.apply(Fn::Dequantize, {picker->inputs[0], node.inputs[1], node.inputs[2]});
    return rewriter.add(picker->op, {reals}, picker->name);
  });
}

}  // namespace

bool dequantize_early(Graph& graph, Choices& choices) { return dequantize_pickers(graph, choices, kDequantizeEarly); }
bool dequantize_early_on_gpu(Graph& graph, Choices& choices) {
  return dequantize_pickers(graph, choices, kDequantizeEarlyOnGpu);
}

}  // namespace pn::passes
