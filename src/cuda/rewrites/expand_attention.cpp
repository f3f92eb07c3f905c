#include <algorithm>

#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"
#include "graph/fit.h"

namespace pn::cuda {
namespace {

constexpr int64_t kLeastMultiplyAdds = 1 << 20;
constexpr int64_t kMostScores = 1 << 28;

bool gains_by_expanding(const Graph& graph, const Node& node) {
  if (!node.as<op::Attention>() || graph[node.inputs[1]].type != DType::F32) return false;
  if (!fits_unconditionally(graph, node)) return false;
  const Sizes& outputs = graph[node.outputs[0]].shape;
  if ((outputs[0] * outputs[1] * outputs[2] * graph[node.inputs[1]].shape[2]).high() > kMostScores) return false;
  const Shape result = outputs.typical();
  const Shape keys = graph[node.inputs[1]].shape.typical();
  const int64_t scores = result[0] * result[1] * result[2] * keys[2];
  const bool fills_tiles = std::min({result[2], result[3], keys[2], keys[3]}) >= 8;
  return fills_tiles && scores * (keys[3] + result[3]) >= kLeastMultiplyAdds;
}

ValueId expanded_attention(Graph& graph, const Node& node) {
  const ValueId keys = graph.add(op::Transpose{{0, 1, 3, 2}}, {node.inputs[1]});
  std::vector terms{add_in_fp32(graph, op::MatMul{}, {node.inputs[0], keys}, node.name + "/products")};
  Expr score;
  const int32_t product = score.input(0, DType::F32);
  const int32_t scaled = score.apply(Fn::Mul, product, score.constant(node.as<op::Attention>()->scale, DType::F32));
  if (node.inputs.size() > 3) {
    terms.push_back(node.inputs[3]);
    score.apply(Fn::Add, scaled, score.input(1, DType::F32));
  }
  const ValueId scores = add_in_fp32(graph, op::Map{score}, terms, node.name + "/scores");
  const ValueId weights = add_in_fp32(graph, op::Softmax{.axis = 3}, {scores}, node.name + "/weights");
  return graph.add(op::MatMul{}, {weights, node.inputs[2]}, node.name + "/mixed");
}

}  // namespace

std::optional<Graph> expand_attention(const Graph& graph) {
  return rebuild_nodes(graph, gains_by_expanding, expanded_attention);
}

}  // namespace pn::cuda
