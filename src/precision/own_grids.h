// A Q/DQ model says itself which values lie on an 8-bit grid: those that a Dequantize gives.
#pragma once

#include "precision/calibrators.h"

namespace pn::precision {

/// By ValueId. Without `zero_points`, only the grids that symmetric INT8 can hold.
std::vector<std::optional<Grid>> own_grids(const Graph& graph, bool zero_points);

/// For a Map whose output is now stored on its own grid: drops the Quantize and Dequantize that storing does anyway.
/// A back end may skip the storing, so the Map goes on clamping unless `surely_stored`. Returns whether it is left as
/// a plain copy of its input.
bool drop_own_rounding(Node& map, const Grid& grid, bool surely_stored);

}  // namespace pn::precision
