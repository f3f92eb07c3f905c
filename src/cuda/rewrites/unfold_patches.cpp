#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"

namespace pn::cuda {
namespace {

bool embeds_patches(const Graph& graph, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr || conv->groups != 1) return false;
  const Value& input = graph[node.inputs[0]];
  const Value& weights = graph[node.inputs[1]];
  if (input.rank() != 4 || input.count() == 0 || !weights.constant || input.shape[1].high() >= 8) return false;
  if (weights.quantization && weights.quantization->axis != 0) return false;
  const Shape patch{weights.shape[2].number(), weights.shape[3].number()};
  return conv->window == op::Window{patch, {1, 1}, {0, 0}, {0, 0}} && patch[1] >= 8 &&
         input.shape[2].is_multiple_of(patch[0]) && input.shape[3].is_multiple_of(patch[1]);
}

ValueId unfolded_product(Graph& graph, const Node& node) {
  const Value& weights = graph[node.inputs[1]];
  const Shape filter = weights.shape.numbers();
  const Sizes& grid = graph[node.outputs[0]].shape;
  const int64_t depth = filter[1] * filter[2] * filter[3];
  ValueId patches =
      graph.add(op::Reshape{{grid[0], filter[1], grid[2], filter[2], grid[3], filter[3]}}, {node.inputs[0]});
  patches = graph.add(op::Transpose{{0, 1, 3, 5, 2, 4}}, {patches});
  patches = graph.add(op::Reshape{{grid[0], depth, grid[2], grid[3]}}, {patches}, node.name + "/patches");
  const ValueId flat = graph.add_constant(weights.constant.value().reshaped({filter[0], depth, 1, 1}));
  graph[flat].quantization = weights.quantization;
  // Under a new name, since a route's tactic for the old layer would not suit it.
  return graph.add(op::Conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}}, {patches, flat, node.inputs[2]},
                   node.name + "/unfolded");
}

}  // namespace

std::optional<Graph> unfold_patches(const Graph& graph) {
  return rebuild_nodes(graph, embeds_patches, unfolded_product);
}

}  // namespace pn::cuda
