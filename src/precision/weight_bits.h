// Packs the weights of matrix products with few rows, whose time is that of reading them.
#pragma once

#include "graph/graph.h"
#include "route/choices.h"

namespace pn::precision {

/// Reads the knob `-weight_bits`. Follows the choice of types, and leaves the graph tidy.
void choose_weight_bits(Graph& graph, Choices& choices);

}  // namespace pn::precision
