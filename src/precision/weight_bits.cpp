#include "precision/weight_bits.h"

#include "graph/packed_weights.h"

namespace pn::precision {
namespace {

const Knob kWeightBits({.name = "weight_bits",
                        .values = {"full", "8", "4"},
                        .per_site = true,
                        .help = "Round the weights of large matrix products with few rows, as a decoder's, to so many "
                                "bits, in blocks of 32."});

constexpr int64_t kMostRows = 16;
constexpr int64_t kLeastWeights = 1 << 17;

bool gains_by_packing(const Graph& graph, const Node& node) {
  if (!node.as<op::MatMul>()) return false;
  const Value& input = graph[node.inputs[0]];
  const Value& weights = graph[node.inputs[1]];
  if (!weights.constant || weights.rank() != 2 || weights.quantization) return false;
  const int64_t depth = weights.shape[0].number();
  return (weights.type == DType::F32 || weights.type == DType::F16) && input.shape.back() == depth &&
         PackedWeights::suits(depth, 8, 32) && weights.count().number() >= kLeastWeights &&
         input.count().typical() <= kMostRows * depth;
}

}  // namespace

void choose_weight_bits(Graph& graph, Choices& choices) {
  bool changed = false;
  for (Node& node : graph.nodes) {
    if (!gains_by_packing(graph, node)) continue;
    const std::string& bits = choices.get(kWeightBits, node.name);
    if (bits == "full") continue;
    const Value& weights = graph[node.inputs[1]];
    const PackedWeights packed = PackedWeights::rounded(weights.constant.value(), bits == "4" ? 4 : 8);
    node.op = packed.form;
    node.inputs.pop_back();
    for (const Tensor& part : packed.operands()) {
      node.inputs.push_back(graph.add_constant(part, fmt::format("{}/{}", weights.name, node.inputs.size())));
    }
    changed = true;
  }
  if (changed) graph.tidy();
}

}  // namespace pn::precision
