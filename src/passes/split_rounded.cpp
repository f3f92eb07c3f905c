// A product whose slices a quantiser has given grids of their own, as it does to a transformer's Q, K and V, becomes a
// product for each. The roundings are then epilogues, where they would be copies.
#include <algorithm>
#include <set>

#include "graph/view.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kSplitRounded({.name = "cuda:split_rounded",
                          .is_structural = true,
                          .help = "Make several products of one whose slices have Q/DQ pairs of their own."});

constexpr size_t kMostSteps = 16;

bool reaches_rounding(const Graph& graph, const Uses& uses, ValueId value) {
  for (size_t step = 0; step < kMostSteps && uses.only_reader(value) != kNone; ++step) {
    const Node& reader = graph.nodes[uses.only_reader(value)];
    if (function_of(reader) == Fn::Quantize) return true;
    if (!is_view(reader.op) && function_of(reader) != Fn::Mul && function_of(reader) != Fn::Div) break;
    value = reader.outputs[0];
  }
  return false;
}

/// What is read only in slices that take it apart, of which some are rounded.
std::set<ValueId> rounded_in_parts(const Graph& graph) {
  const Uses uses(graph);
  std::set<ValueId> found;
  for (const Node& node : graph.nodes) {
    if (!node.as<op::Slice>() || !reaches_rounding(graph, uses, node.outputs[0])) continue;
    const ValueId whole = node.inputs[0];
    Size unread = graph[whole].count();
    const auto takes_part = [&](NodeId id) {
      unread = unread - graph[graph.nodes[id].outputs[0]].count();
      return graph.nodes[id].as<op::Slice>() != nullptr;
    };
    if (!uses.is_output(whole) && std::ranges::all_of(uses.readers(whole), takes_part) && unread == 0)
      found.insert(whole);
  }
  return found;
}

/// The nodes from a product with constant weights to `slice`, through views, and functions whose other operands are
/// numbers or are for each column. Empty if there is no such way, or others read what lies on it.
std::vector<const Node*> way_from_product(const Rewriter& graph, const Node& slice) {
  const auto is_computed = [&](ValueId value) { return !graph[value].constant; };
  std::vector way{&slice};
  for (ValueId value = slice.inputs[0]; graph.producer(value) && way.size() < kMostSteps;) {
    const Node& node = *graph.producer(value);
    way.insert(way.begin(), &node);
    if (node.as<op::MatMul>()) {
      return graph.constant(node.inputs[1]) && graph[node.inputs[1]].rank() == 2 ? way : std::vector<const Node*>();
    }
    const bool is_plain = node.as<op::Reshape>() || node.as<op::Transpose>() || node.as<op::Map>();
    if (!is_plain || std::ranges::count_if(node.inputs, is_computed) != 1) break;
    value = *std::ranges::find_if(node.inputs, is_computed);
    if (!graph.used_once(value) || graph[value].count() != graph[node.outputs[0]].count()) break;
  }
  return {};
}

ValueId own_product(Rewriter& graph, const Node& slice, Choices& choices) {
  const std::vector<const Node*> way = way_from_product(graph, slice);
  if (way.empty() || !choices.on(kSplitRounded) || has_tactic(way.front()->name, choices)) return kNone;
  const Node& product = *way.front();
  const Sizes sums = graph.shape(product.outputs[0]);
  const int64_t columns = sums.back().number();
  std::optional<View> view = View::dense(sums);
  for (const Node* node : std::span(way).subspan(1)) {
    if (view && is_view(node->op)) view = apply_view(node->op, *view);
    const auto suits = [&](ValueId id) {
      return !graph[id].constant ||
             (graph.constant(id) && graph[id].rank() <= 1 &&
              (graph[id].count() == 1 || (view == View::dense(sums) && graph[id].count() == columns)));
    };
    if (!view || !std::ranges::all_of(node->inputs, suits) ||
        (node->as<op::Map>() && graph.shape(node->outputs[0]) != view->shape))
      return kNone;
  }

  // The slice must be all rows of some adjacent columns.
  Size width = 1;
  for (size_t axis = 0; axis < view->shape.size(); ++axis) {
    if (!view->strides[axis].is_multiple_of(columns)) width *= view->shape[axis];
  }
  const Size first = view->offset;
  if (!width.is_number() || !first.is_number() || first.number() + width.number() > columns ||
      view->shape.count() * columns != sums.count() * width || view->shape.count() == 0) {
    return kNone;
  }
  // Without axes of one element, its Transpose can join those that follow.
  View own;
  for (size_t axis = 0; axis < view->shape.size(); ++axis) {
    if (view->shape[axis] == 1) continue;
    const Size& stride = view->strides[axis];
    own.shape.push_back(view->shape[axis]);
    own.strides.push_back(stride.is_multiple_of(columns) ? stride / columns * width : stride);
  }
  const Shape order = own.axis_order();
  const std::optional<View> in_memory = apply_view(op::Transpose{order}, own);
  if (!in_memory || !in_memory->is_dense()) return kNone;

  ValueId part = product.inputs[0];
  for (const Node* node : way) {
    if (is_view(node->op)) continue;
    std::vector<ValueId> operands = node->inputs;
    for (ValueId& operand : operands) {
      const bool is_carried = node == &product ? &operand == operands.data() : !graph[operand].constant;
      operand = is_carried ? part : graph[operand].count() == 1 ? operand : graph.columns_of(operand, first, width);
    }
    part = graph.add(node->op, std::move(operands), fmt::format("{}/From{}", node->name, first.number()));
  }
  return graph.reshape(graph.add(op::Transpose{inverse_order(order)}, {graph.reshape(part, in_memory->shape)}),
                       view->shape);
}

}  // namespace

bool split_rounded(Graph& graph, Choices& choices) {
  const std::set<ValueId> wholes = rounded_in_parts(graph);
  return !wholes.empty() && Rewriter::sweep(graph, "rounded", [&](Rewriter& rewriter, const Node& node) {
    return node.as<op::Slice>() && wholes.contains(node.inputs[0]) ? own_product(rewriter, node, choices) : kNone;
  });
}

}  // namespace pn::passes
