#pragma once

#include "graph/graph.h"

namespace pn {

/// Whether the node's operands fit it without the graph's conditions. Where only those make two sizes equal, as with a
/// cache's keys and values, new nodes in its place would be refused.
inline bool fits_unconditionally(const Graph& graph, const Node& node) {
  std::vector<TensorType> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) operands.push_back({graph[id].logical_type(), graph[id].shape});
  std::vector<Condition> needed;
  infer_outputs(node.op, operands, &needed);
  return needed.empty();
}

}  // namespace pn
