// The plain evaluator: it folds constants and is the oracle for tests. It shares nothing with passes or back ends.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace pn::reference {

/// One primitive. The outputs have the types that infer_outputs gives.
std::vector<Tensor> evaluate(const Op& op, const std::vector<Tensor>& inputs);

/// Sees each input and each node's output once, as real numbers if it is quantised.
using Observer = std::function<void(ValueId, const Tensor&)>;

/// A whole graph, with inputs and outputs in the graph's order. Rounds every value to its storage.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs, const Observer& observer = {});

}  // namespace pn::reference
