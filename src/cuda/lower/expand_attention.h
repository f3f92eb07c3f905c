// The fused attention kernels multiply 16-bit numbers. In FP32, all but the smallest layers are faster as two tiled
// products around a softmax, although those store the scores.
#pragma once

#include "graph/graph.h"

namespace pn::cuda {

/// Nothing if the graph has no such layer.
std::optional<Graph> expand_attention(const Graph& graph);

}  // namespace pn::cuda
