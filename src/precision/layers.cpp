#include "precision/layers.h"

#include <numeric>

namespace pn::precision {

bool is_layer(const Node& node) {
  return node.as<op::Conv>() || node.as<op::ConvTranspose>() || node.as<op::MatMul>() || node.as<op::PackedMatMul>() ||
         node.as<op::Attention>();
}

size_t factor_count(const Node& layer) { return layer.as<op::Attention>() ? 3 : 2; }

int64_t multiply_adds(const Graph& graph, const Node& layer) {
  const Value& first = graph[layer.inputs[0]];
  const Value& second = graph[layer.inputs[1]];
  const int64_t results = graph[layer.outputs[0]].count().typical();
  if (layer.as<op::Attention>()) return (first.count().typical() + results) * second.shape[2].typical();
  if (layer.as<op::MatMul>() || layer.as<op::PackedMatMul>()) return results * first.shape.back().typical();
  return (layer.as<op::Conv>() ? results : first.count().typical()) *
         Sizes(second.shape.begin() + 1, second.shape.end()).count().typical();
}

Owners::Owners(const Graph& graph)
    : owners_(graph.values.size()), reads_(graph.values.size()), is_terminal_(graph.values.size()) {
  std::iota(owners_.begin(), owners_.end(), 0);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (is_view(node.op)) {
      owners_[node.outputs[0]] = owners_[node.inputs[0]];
      continue;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) reads_[owners_[node.inputs[i]]].push_back({id, i});
  }
  for (const Terminal& input : graph.inputs) is_terminal_[input.value] = true;
  for (const Terminal& output : graph.outputs) is_terminal_[owners_[output.value]] = true;
}

void relabel_views(Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!is_view(node.op)) continue;
    graph[node.outputs[0]].type = graph[node.inputs[0]].type;
    graph[node.outputs[0]].quantization = graph[node.inputs[0]].quantization;
  }
}

}  // namespace pn::precision
