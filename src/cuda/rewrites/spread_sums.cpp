#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"

namespace pn::cuda {
namespace {

const Knob kSpreadSums({.name = "cuda:spread_sums",
                        .per_site = true,
                        .help = "Cut the long sums of a product with few results into parts for the whole GPU."});

constexpr int64_t kLeastDepth = 16384, kMostTiles = 4, kWantedBlocks = 256, kWantedThreads = 65536;

/// 1 if the product is better left whole.
int64_t parts_for(const Graph& graph, const Node& node) {
  if (!node.as<op::MatMul>()) return 1;
  const Value &left = graph[node.inputs[0]], &right = graph[node.inputs[1]];
  if (right.rank() != 2 || !right.shape.are_numbers() || !is_float(right.type) || size_of(right.type) < 2 ||
      left.quantization || graph[node.outputs[0]].quantization || right.type == DType::F64) {
    return 1;
  }
  const int64_t depth = right.shape[0].number(), columns = right.shape[1].number();
  if (depth < kLeastDepth || columns == 0 || left.count().typical() == 0) return 1;
  const int64_t rows = left.count().typical() / depth, tiles = ceil_div(rows, 64) * ceil_div(columns, 64);
  if (tiles > kMostTiles) return 1;
  // With too few rows or columns for the tensor cores, each sum is one thread's.
  int64_t parts = std::min(rows, columns) < 8 ? std::min(kWantedThreads / (rows * columns), depth / 64)
                                              : std::min(kWantedBlocks / tiles, depth / 128);
  while (parts > 1 && depth % (8 * parts) != 0) --parts;
  return parts >= 16 ? parts : 1;
}

ValueId in_parts(Graph& graph, const Node& node) {
  const auto view = [&](const Op& op, ValueId source) {
    const ValueId result = graph.add(op, {source});
    store_as(graph, result, source);
    return result;
  };
  const int64_t parts = parts_for(graph, node);
  const Sizes weights = graph[node.inputs[1]].shape, result = graph[node.outputs[0]].shape;
  const Size rows = Sizes(result.begin(), result.end() - 1).count(), depth = weights[0] / parts;
  const ValueId left = view(op::Transpose{{1, 0, 2}}, view(op::Reshape{{rows, parts, depth}}, node.inputs[0]));
  const ValueId right = view(op::Reshape{{parts, depth, weights[1]}}, node.inputs[1]);
  const ValueId partial = add_in_fp32(graph, op::MatMul{}, {left, right}, node.name + "/parts");
  const ValueId whole = add_in_fp32(graph, op::Reduce{op::Combine::Sum, {0}}, {partial}, node.name + "/whole");
  store_as(graph, whole, node.outputs[0]);
  return view(op::Reshape{result}, whole);
}

}  // namespace

std::optional<Graph> spread_sums(const Graph& graph, Choices& choices) {
  const auto is_chosen = [&](const Graph& source, const Node& node) {
    return parts_for(source, node) > 1 && choices.on(kSpreadSums, node.name);
  };
  return rebuild_nodes(graph, is_chosen, in_parts);
}

}  // namespace pn::cuda
