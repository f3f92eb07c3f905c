// The plain evaluator: it folds constants and is the oracle for tests. It shares nothing with passes or back ends.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace pn::reference {

/// Whether a primitive can be evaluated outside a graph: its sizes are numbers, and it is no Measure, If or Loop.
bool stands_alone(const Op& op);

/// One primitive that stands alone. The outputs have the types that infer_outputs gives.
std::vector<Tensor> evaluate(const Op& op, const std::vector<Tensor>& inputs);

/// Sees each input and each node's output once, as real numbers if it is quantised. It does not see into regions.
using Observer = std::function<void(ValueId, const Tensor&)>;

/// A whole graph, with inputs and outputs in the graph's order. Rounds every value to its storage. Symbols take
/// their values from `given`, where that has one other than kUnsolved, and else from the inputs' shapes. Throws Error
/// if a condition fails.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs, const Observer& observer = {},
                             SymbolValues given = {});

}  // namespace pn::reference
