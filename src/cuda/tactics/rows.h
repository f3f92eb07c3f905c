// Reduce, ArgExtreme, Softmax and Normalize on kernels/rows.cuh.
#pragma once

#include "graph/graph.h"

namespace pn::cuda {

/// The axes of the node's input that one result depends on.
Shape row_axes(const Node& node, int64_t rank);

}  // namespace pn::cuda
