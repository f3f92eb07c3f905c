// What a graph costs at given sizes, roughly. It decides how wide a range is, and where checks are affordable.
#pragma once

#include "graph/graph.h"

namespace pn::engine {

struct Work {
  double multiply_adds = 0;   // An element of any node counts as several. A region counts once.
  double largest_tensor = 0;  // These two are in elements.
  double ports = 0;           // All inputs and outputs.
};

/// `values` has one for each of the graph's symbols.
Work work_at(const Graph& graph, SymbolValues values);

/// Whether its inputs' values may decide which nodes run, or at what sizes.
bool has_control_flow(const Graph& graph);

}  // namespace pn::engine
