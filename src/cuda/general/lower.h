// Lowers a graph to the general kernels alone: see kernels.h.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda::any_shape {

/// Whether its sizes are fixed, and its primitives are those that format 1 knew.
bool can_lower(const Graph& graph);
Lowering lower(const Context& context);

}  // namespace pn::cuda::any_shape
