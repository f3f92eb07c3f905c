#include "cuda/lower/product_axis.h"
#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"

namespace pn::cuda {
namespace {

/// The kernels for shallower sums subtract the zero point as they read.
constexpr int64_t kLeastPaddedDepth = 8;

bool has_too_many_zones(const Graph& graph, const Node& node) {
  if (!node.as<op::Conv>()) return false;
  const Value &input = graph[node.inputs[0]], &weights = graph[node.inputs[1]];
  return input.quantization && input.quantization->zero_point != 0 && weights.constant && weights.quantization &&
         weights.shape[1].number() >= kLeastPaddedDepth && zones_of(axes_of(graph, node)) > kMostZones;
}

ValueId over_padded_input(Graph& graph, const Node& node) {
  op::Conv conv = *node.as<op::Conv>();
  op::Pad pad{{0, 0}, {0, 0}};
  for (int64_t& before : conv.window.pad_before) pad.before.push_back(std::exchange(before, 0));
  for (int64_t& after : conv.window.pad_after) pad.after.push_back(std::exchange(after, 0));
  const ValueId padded = graph.add(pad, {node.inputs[0]}, node.name + "/padding");
  store_as(graph, padded, node.inputs[0]);
  return graph.add(conv, {padded, node.inputs[1], node.inputs[2]}, node.name + "/padded");
}

}  // namespace

std::optional<Graph> pad_wide_windows(const Graph& graph) {
  return rebuild_nodes(graph, has_too_many_zones, over_padded_input);
}

}  // namespace pn::cuda
