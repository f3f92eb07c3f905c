// Most layers keep the entries of a batch apart, so that a part of axis 0 can be computed by itself.
#pragma once

#include "graph/graph.h"

namespace pn {

/// If each of so many equal `parts` of axis 0 of the node's outputs needs only that part of some inputs and the whole
/// of the others: which inputs are of the first kind.
std::optional<std::vector<bool>> inputs_in_parts(const Graph& graph, const Node& node, int64_t parts);

/// The primitive of such a node, for one part.
Op for_one_part(Op op, int64_t parts);

/// Shares the tensor's memory.
Tensor batch_part(const Tensor& whole, int64_t index, int64_t parts);

/// A graph that computes the first part of every output. Its nodes and values keep their numbers.
struct FirstPart {
  Graph graph;
  int64_t parts = 1;

  /// With as few entries as the graph allows, but at least `fewest`. Nothing if that is the whole batch.
  static std::optional<FirstPart> of(const Graph& whole, int64_t fewest);
  /// From those of the whole graph.
  [[nodiscard]] std::vector<Tensor> inputs(std::vector<Tensor> whole) const;
};

}  // namespace pn
