// Moves a Map in front of the Reshapes and Transposes that part it from a product, which can then absorb it.
#include <algorithm>

#include "graph/view.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kHoistMaps(
    {.name = "hoist_maps",
     .help = "Move element-wise operators before reshapes, into the layer that computes their input."});

/// Whether the value comes from a product, or perhaps a norm, or the epilogue of one, and has just one reader.
bool ends_epilogue(const Rewriter& graph, ValueId value, bool of_norm = false, int maps_left = 3) {
  const Node* node = graph.used_once(value) ? graph.producer(value) : nullptr;
  if (!node || is_product(*node) || (of_norm && node->as<op::Normalize>())) return node != nullptr;
  return node->as<op::Map>() && maps_left > 0 && std::ranges::any_of(node->inputs, [&](ValueId id) {
           return ends_epilogue(graph, id, of_norm, maps_left - 1);
         });
}

bool is_rearranged_epilogue(const Rewriter& graph, ValueId value, bool of_norm, int steps_left) {
  const Node* view = graph.producer(value);
  if (!view || !graph.used_once(value) || !(view->as<op::Reshape>() || view->as<op::Transpose>())) return false;
  return ends_epilogue(graph, view->inputs[0], of_norm) ||
         (steps_left > 1 && is_rearranged_epilogue(graph, view->inputs[0], of_norm, steps_left - 1));
}

/// An operand of a Map after `view`, as a Map before it needs it. kNone if it would have to be repeated in full.
ValueId undo_view(Rewriter& graph, const Node& view, ValueId operand) {
  const Sizes& before = graph.shape(view.inputs[0]);
  const Sizes& after = graph.shape(view.outputs[0]);
  Sizes shape = with_rank(graph.shape(operand), std::ssize(after));
  if (const auto* transpose = view.as<op::Transpose>()) {
    const Shape order = inverse_order(transpose->order);
    const bool is_vector = std::ranges::count(shape, Size(1)) + 1 >= std::ssize(shape);
    if (!is_vector) return graph.add(op::Transpose{order}, {graph.reshape(operand, shape)});
    Sizes moved;
    for (const int64_t axis : order) moved.push_back(shape[axis]);
    return graph.reshape(operand, std::move(moved));
  }
  if (shape == after) return graph.reshape(operand, before);
  const std::optional<View> repeated = apply_view(op::Broadcast{after}, View::dense(shape));
  const std::optional<View> undone = repeated ? apply_view(op::Reshape{before}, *repeated) : std::nullopt;
  if (!undone) return kNone;
  shape = before;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (undone->strides[axis] == 0) shape[axis] = 1;
  }
  return shape.count() == graph[operand].count() ? graph.reshape(operand, std::move(shape)) : kNone;
}

ValueId hoist_map(Rewriter& graph, const Node& node) {
  const Value& result = graph[node.outputs[0]];
  if (!node.as<op::Map>() || result.count() == 0) return kNone;
  if (std::ranges::any_of(node.inputs, [&](ValueId id) { return ends_epilogue(graph, id); })) return kNone;
  // Roundings lie further from their layers, and a norm that takes one can store its result in bytes.
  const bool rounds = node.inputs.size() == 1 && node.as<op::Map>()->expr.code.back().function == Fn::Dequantize;
  const auto main = std::ranges::find_if(node.inputs, [&](ValueId id) {
    return graph.shape(id) == result.shape && is_rearranged_epilogue(graph, id, rounds, rounds ? 6 : 3);
  });
  if (main == node.inputs.end()) return kNone;
  const Node& view = *graph.producer(*main);
  std::vector<ValueId> operands = node.inputs;
  for (ValueId& operand : operands) {
    operand = operand == *main ? view.inputs[0] : undo_view(graph, view, operand);
    if (operand == kNone) return kNone;
  }
  return graph.add(view.op, {graph.add(node.op, std::move(operands), node.name)}, view.name);
}

}  // namespace

bool hoist_maps(Graph& graph, Choices& choices) {
  return choices.on(kHoistMaps) && Rewriter::sweep(graph, "hoisted", hoist_map);
}

}  // namespace pn::passes
