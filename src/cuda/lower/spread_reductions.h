// A block of the GPU reduces whole rows, so a few long rows would leave most of it idle.
#pragma once

#include "cuda/lower/pixel_rows.h"
#include "route/choices.h"

namespace pn::cuda {

/// The graph with such rows reduced in two steps, and a Normalize over them written as reductions; nothing if it has
/// none. This follows the choice of precision, so that the partial results stay in FP32.
/// It leaves the nodes whose outputs are in `spared`.
std::optional<Graph> spread_reductions(const Graph& graph, Choices& choices,
                                       const std::unordered_map<ValueId, PixelRows>& spared);

}  // namespace pn::cuda
