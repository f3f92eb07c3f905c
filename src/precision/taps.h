// What calibration reads of a model in one run. A large model's values would not fit memory all at once, so the run
// itself boils the large ones down to what Statistics needs.
#pragma once

#include "graph/graph.h"
#include "precision/statistics.h"

namespace pn::precision {

class Taps {
 public:
  Taps(Graph graph, const std::vector<ValueId>& values);

  /// Takes the model's inputs.
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// Adds what its outputs show of value number `index`.
  void add(size_t index, const std::vector<Tensor>& outputs, Statistics& statistics) const;

 private:
  Graph graph_;
  std::vector<size_t> first_outputs_;  // Of each value, and then their end.
};

}  // namespace pn::precision
