// Moves a norm past whatever only rearranges its rows on their way to a product, such as the shifts and windows of a
// vision transformer. The norm's kernel then does the rearranging as it reads, and no copy is needed.
#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kSinkRowNorms({.name = "cuda:sink_row_norms",
                          .help = "Normalise rows after they are rearranged into windows, and not before."});

constexpr size_t kMostMoves = 32;

bool moves_whole_rows(const Rewriter& graph, const Node& node) {
  if (!node.as<op::Reshape>() && !node.as<op::Transpose>() && !node.as<op::Slice>() && !node.as<op::Concat>())
    return false;
  const Sizes &from = graph.shape(node.inputs[0]), &to = graph.shape(node.outputs[0]);
  if (from.empty() || to.empty() || from.back() != to.back()) return false;
  if (const auto* transpose = node.as<op::Transpose>()) return transpose->order.back() == std::ssize(to) - 1;
  if (const auto* slice = node.as<op::Slice>()) return slice->steps.back() == 1;
  return true;
}

/// All that lies between a value and the one value whose rows it holds.
struct RowMoves {
  std::map<ValueId, int64_t> inner_uses;
  ValueId source = kNone;
  bool rearranges = false;

  bool trace(const Rewriter& graph, ValueId value) {
    const Node* node = graph.producer(value);
    if (node == nullptr || !moves_whole_rows(graph, *node)) return std::exchange(source, value) == kNone;
    rearranges = rearranges || !node->as<op::Reshape>();
    return inner_uses.size() < kMostMoves && std::ranges::all_of(node->inputs, [&](ValueId input) {
             return ++inner_uses[input] > 1 || trace(graph, input);
           });
  }
};

/// `value` again, with whatever `copies` gives in place of what it was made of.
ValueId remade(Rewriter& graph, ValueId value, std::map<ValueId, ValueId>& copies) {
  if (copies.contains(value)) return copies[value];
  Node node = *graph.producer(value);
  for (ValueId& input : node.inputs) input = remade(graph, input, copies);
  return copies[value] = graph.add(node.op, node.inputs);
}

/// The Normalize behind `rows`, and then the Maps with a constant for each column. Empty if there is none.
std::vector<Node> norm_behind(const Rewriter& graph, ValueId rows) {
  const auto is_per_column = [&](ValueId value) { return graph.constant(value) && graph[value].rank() <= 1; };
  std::vector<Node> steps;
  for (const Node* node = graph.producer(rows); node != nullptr && (steps.empty() || graph.used_once(rows));
       node = graph.producer(rows)) {
    steps.insert(steps.begin(), *node);
    if (const auto* norm = node->as<op::Normalize>())
      return norm->first_axis == graph[rows].rank() - 1 ? steps : std::vector<Node>();
    if (!node->as<op::Map>() || node->inputs.size() != 2 ||
        is_per_column(node->inputs[0]) == is_per_column(node->inputs[1]))
      break;
    rows = node->inputs[is_per_column(node->inputs[0]) ? 1 : 0];
    if (graph.shape(rows) != graph.shape(node->outputs[0])) break;
  }
  return {};
}

ValueId sink_row_norm(Rewriter& graph, const Node& node) {
  RowMoves moves;
  if (!node.as<op::MatMul>() || !graph.constant(node.inputs[1]) || !moves.trace(graph, node.inputs[0]) ||
      !moves.rearranges)
    return kNone;
  const auto is_private = [&](const auto& entry) { return graph.uses(entry.first) == entry.second; };
  const std::vector<Node> steps = norm_behind(graph, moves.source);
  if (steps.empty() || !std::ranges::all_of(moves.inner_uses, is_private) ||
      graph[node.inputs[0]].count() != graph[moves.source].count()) {
    return kNone;
  }
  std::map<ValueId, ValueId> copies{{moves.source, steps[0].inputs[0]}};
  ValueId rows = remade(graph, node.inputs[0], copies);
  for (Node step : steps) {
    if (auto* norm = std::get_if<op::Normalize>(&step.op)) norm->first_axis = graph[rows].rank() - 1;
    step.inputs[step.inputs.size() > 1 && graph.constant(step.inputs[0]) ? 1 : 0] = rows;
    rows = graph.add(step.op, step.inputs, step.name);
  }
  const Node product = node;
  graph.replace(product.inputs[0], rows);
  return graph.add(product.op, {rows, product.inputs[1]}, product.name);
}

}  // namespace

bool sink_row_norms(Graph& graph, Choices& choices) {
  return choices.on(kSinkRowNorms) && Rewriter::sweep(graph, "rows", sink_row_norm);
}

}  // namespace pn::passes
