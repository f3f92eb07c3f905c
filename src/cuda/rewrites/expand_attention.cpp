#include "cuda/rewrites/rewrites.h"

#include <algorithm>

namespace pn::cuda {
namespace {

constexpr int64_t kLeastMultiplyAdds = 1 << 20;
constexpr int64_t kMostScores = 1 << 28;

bool gains_by_expanding(const Graph& graph, const Node& node) {
  if (!node.as<op::Attention>() || graph[node.inputs[1]].type != DType::F32) return false;
  const Shape& result = graph[node.outputs[0]].shape;
  const Shape& keys = graph[node.inputs[1]].shape;
  const int64_t scores = result[0] * result[1] * result[2] * keys[2];
  const bool fills_tiles = std::min({result[2], result[3], keys[2], keys[3]}) >= 8;
  return fills_tiles && scores <= kMostScores && scores * (keys[3] + result[3]) >= kLeastMultiplyAdds;
}

}  // namespace

std::optional<Graph> expand_attention(const Graph& graph) {
  std::optional<Graph> expanded;
  for (const Node& node : graph.nodes) {
    if (!gains_by_expanding(graph, node)) continue;
    Graph& changed = expanded ? *expanded : expanded.emplace(graph);
    const auto add = [&](const Op& op, const std::vector<ValueId>& operands, std::string_view part) {
      const ValueId result = changed.add(op, operands, fmt::format("{}/{}", node.name, part));
      changed[result].type = DType::F32;
      return result;
    };
    const ValueId keys = changed.add(op::Transpose{{0, 1, 3, 2}}, {node.inputs[1]});
    std::vector terms{add(op::MatMul{}, {node.inputs[0], keys}, "products")};
    Expr scores;
    const int32_t product = scores.input(0, DType::F32);
    const int32_t scaled = scores.apply(Fn::Mul, product, scores.constant(node.as<op::Attention>()->scale, DType::F32));
    if (node.inputs.size() > 3) {
      terms.push_back(node.inputs[3]);
      scores.apply(Fn::Add, scaled, scores.input(1, DType::F32));
    }
    const ValueId weights = add(op::Softmax{.axis = 3}, {add(op::Map{scores}, terms, "scores")}, "weights");
    const ValueId mixed = add(op::MatMul{}, {weights, node.inputs[2]}, "mixed");
    changed[mixed].type = graph[node.outputs[0]].type;
    changed[mixed].quantization = graph[node.outputs[0]].quantization;
    changed.replace(node.outputs[0], mixed);
  }
  if (expanded) expanded->tidy();
  return expanded;
}

}  // namespace pn::cuda
