// What the rewrites share.
#pragma once

#include "graph/graph.h"

namespace pn::cuda {

/// Gives `value` the type and the quantisation of `model`.
inline void store_as(Graph& graph, ValueId value, ValueId model) {
  graph[value].type = graph[model].type;
  graph[value].quantization = graph[model].quantization;
}

inline ValueId add_in_fp32(Graph& graph, const Op& op, const std::vector<ValueId>& operands, const std::string& name) {
  const ValueId result = graph.add(op, operands, name);
  graph[result].type = DType::F32;
  graph[result].quantization.reset();
  return result;
}

/// A copy of the graph in which the value that rebuild(copy, node) adds stands for the result of each node that
/// applies(graph, node) picks, and is stored like it. Nothing if it picks none.
template <class Applies, class Rebuild>
std::optional<Graph> rebuild_nodes(const Graph& graph, const Applies& applies, const Rebuild& rebuild) {
  std::optional<Graph> copy;
  for (const Node& node : graph.nodes) {
    if (!applies(graph, node)) continue;
    Graph& changed = copy ? *copy : copy.emplace(graph);
    const ValueId result = rebuild(changed, node);
    store_as(changed, result, node.outputs[0]);
    changed.replace(node.outputs[0], result);
  }
  if (copy) copy->tidy();
  return copy;
}

}  // namespace pn::cuda
