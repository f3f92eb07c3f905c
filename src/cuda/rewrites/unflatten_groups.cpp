#include <algorithm>

#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"

namespace pn::cuda {
namespace {

/// An operand of a Map over `image`, in the grouped axes. Nothing if it varies along only some axes of the pixels.
std::optional<Sizes> grouped_operand(Sizes shape, const Sizes& image, const PixelRows& rows) {
  shape.insert(shape.begin(), image.size() - shape.size(), 1);
  const Size pixels = Sizes(shape.begin() + 2, shape.end()).count();
  if (pixels != 1 && pixels != rows.pixels) return std::nullopt;
  const int64_t group = shape[1] == 1 ? 1 : rows.group;
  return Sizes{shape[0], shape[1] / group, group, pixels};
}

/// Copies the node onto other operands, under its own name. The old one must lose its readers.
ValueId move_node(Graph& graph, const Node& node, std::vector<ValueId> operands) {
  const ValueId result = graph.add(node.op, std::move(operands), node.name);
  graph.nodes.back().name = node.name;
  store_as(graph, result, node.outputs[0]);
  return result;
}

/// The Map that alone reads `value`, moved into the grouped axes; kNone if it cannot go there.
ValueId move_map(Graph& graph, const Node& map, ValueId value, ValueId grouped, const PixelRows& rows) {
  const Sizes& image = graph[value].shape;
  if (!map.as<op::Map>() || graph[map.outputs[0]].shape != image) return kNone;
  std::vector<ValueId> operands = map.inputs;
  for (ValueId& operand : operands) {
    const auto shape = grouped_operand(graph[operand].shape, image, rows);
    const auto& grid = graph[operand].quantization;
    if (!shape || (grid && grid->scales.size() > 1)) return kNone;
    operand = operand == value ? grouped : graph.add(op::Reshape{*shape}, {operand});
  }
  return move_node(graph, map, std::move(operands));
}

/// The value in which the norm's result has the image's channels again; kNone if anything else reads that result.
ValueId restored_image(const Graph& graph, const Uses& uses, const GroupNorm& norm) {
  const NodeId reader = uses.only_reader(norm.node->outputs[0]);
  if (reader == kNone || !graph.nodes[reader].as<op::Reshape>()) return kNone;
  const Sizes& shape = graph.nodes[reader].as<op::Reshape>()->shape;
  const bool is_image = shape.size() >= 3 && shape[0] == norm.rows.images && shape[1] == norm.rows.channels;
  return is_image ? graph.nodes[reader].outputs[0] : kNone;
}

}  // namespace

std::optional<Graph> unflatten_groups(const Graph& graph) {
  const std::vector<GroupNorm> norms = find_group_norms(graph);
  if (norms.empty()) return std::nullopt;
  const Uses uses(graph);
  Graph changed = graph;
  const auto replace = [&](ValueId old_value, ValueId new_value) {
    changed.replace(old_value, changed.add(op::Reshape{graph[old_value].shape}, {new_value}));
  };
  std::vector<bool> moved(graph.nodes.size());  // A Map may read the results of two norms.
  for (const GroupNorm& norm : norms) {
    const ValueId grouped = changed.add(op::Reshape{norm.rows.grouped_shape()}, {norm.image});
    const ValueId normal = move_node(changed, *norm.node, {grouped});
    const ValueId restored = restored_image(graph, uses, norm);
    replace(restored == kNone ? norm.node->outputs[0] : restored, normal);
    const NodeId reader = restored == kNone ? kNone : uses.only_reader(restored);
    if (reader == kNone || moved[reader]) continue;
    const ValueId result = move_map(changed, graph.nodes[reader], restored, normal, norm.rows);
    moved[reader] = result != kNone;
    if (moved[reader]) replace(graph.nodes[reader].outputs[0], result);
  }
  changed.tidy();
  return changed;
}

}  // namespace pn::cuda
