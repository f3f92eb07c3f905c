// Selects first and applies an increasing function afterwards, to the few elements that are left: a detector's
// sigmoid runs on its 300 best scores instead of on all of them. Results stay the same, except that elements which the
// function rounded to a tie are now ranked by their true order.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kDelayMonotonic({.name = "delay_monotonic",
                            .help = "Apply Sigmoid, Tanh or Exp after a maximum, top-k or gather instead of before."});

/// These rise strictly and are defined everywhere.
bool is_increasing(Fn function) { return function == Fn::Sigmoid || function == Fn::Tanh || function == Fn::Exp; }

/// Whether the node's first output is a smaller choice of the elements of its first input, by order or by position.
bool selects_few(const Graph& graph, const Node& node) {
  const auto* reduce = node.as<op::Reduce>();
  // The extreme of nothing is an infinity, which the function would change.
  const auto is_filled = [&](int64_t axis) { return surely_less(0, graph[node.inputs[0]].shape[axis]); };
  const bool selects = (reduce && (reduce->combine == op::Combine::Max || reduce->combine == op::Combine::Min) &&
                        std::ranges::all_of(reduce->axes, is_filled)) ||
                       node.as<op::TopK>() || node.as<op::Gather>() || node.as<op::GatherElements>();
  return selects && graph[node.outputs[0]].count().typical() < graph[node.inputs[0]].count().typical();
}

/// The values that nothing reads but selections, perhaps through views.
std::vector<bool> only_selected_from(const Graph& graph) {
  std::vector<bool> selected(graph.values.size(), true);
  for (const Terminal& output : graph.outputs) selected[output.value] = false;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes = selects_few(graph, *node) || (is_view(node->op) && selected[node->outputs[0]]);
    for (size_t i = passes ? 1 : 0; i < node->inputs.size(); ++i) selected[node->inputs[i]] = false;
  }
  return selected;
}

}  // namespace

bool delay_monotonic(Graph& graph, Choices& choices) {
  if (!choices.on(kDelayMonotonic)) return false;
  std::vector<bool> selected = only_selected_from(graph);
  return Rewriter::sweep(graph, "delayed", [&](Rewriter& rewriter, const Node& node) {
    if (node.inputs.empty()) return kNone;
    const ValueId input = node.inputs[0];
    const Node* map = rewriter.producer(input);
    if (!map || !is_increasing(function_of(*map)) || size_t(input) >= selected.size() || !selected[input]) return kNone;
    std::vector<ValueId> operands = node.inputs;
    operands[0] = map->inputs[0];
    const ValueId chosen = rewriter.add(node.op, std::move(operands), node.name);
    if (node.as<op::TopK>()) rewriter.replace(node.outputs[1], chosen + 1);
    const ValueId result = rewriter.add(map->op, {chosen}, map->name);
    selected.resize(result + 1);
    selected[result] = size_t(node.outputs[0]) < selected.size() && selected[node.outputs[0]];
    return result;
  });
}

}  // namespace pn::passes
