// A vision transformer starts with a convolution over three channels whose large windows do not overlap. As such it
// would multiply mostly padding.
#pragma once

#include "graph/graph.h"

namespace pn::cuda {

/// The graph with each such window's pixels as the channels of a pointwise convolution; nothing if it has none.
std::optional<Graph> unfold_patches(const Graph& graph);

}  // namespace pn::cuda
