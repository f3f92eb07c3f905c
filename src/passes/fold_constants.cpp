// Computes at build time what depends on constants alone.
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/evaluate.h"

namespace pn::passes {
namespace {

const Knob kFoldConstants({.name = "fold_constants", .help = "Compute at build time what depends only on weights."});

/// A result may outgrow its operands by this many elements. Beyond it, computing is cheaper than storing.
constexpr int64_t kMostGrowth = 1 << 20;

ValueId fold_constant_node(Rewriter& graph, const Node& node) {
  std::vector<Tensor> operands;
  int64_t allowed = node.as<op::Broadcast>() ? 0 : kMostGrowth;
  for (const ValueId input : node.inputs) {
    if (!graph.constant(input)) return kNone;
    operands.push_back(*graph.constant(input));
    allowed += operands.back().count();
  }
  if (!reference::stands_alone(node.op) || graph[node.outputs[0]].count().high() > allowed) return kNone;
  std::vector<Tensor> results;
  try {
    results = reference::evaluate(node.op, operands);
  } catch (const Error&) {
    return kNone;  // An index out of range is reported when the engine runs.
  }
  for (size_t i = 0; i < results.size(); ++i) {
    graph.replace(node.outputs[i], graph.add_constant(results[i].converted(graph[node.outputs[i]].logical_type())));
  }
  return kNone;
}

}  // namespace

bool fold_constants(Graph& graph, Choices& choices) {
  return choices.on(kFoldConstants) && Rewriter::sweep(graph, "folded", fold_constant_node);
}

}  // namespace pn::passes
