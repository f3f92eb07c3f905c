// How far FP32's own rounding moves an output is measured, not assumed: the FP32 model runs again on numbers that are
// a few units in the last place away. Whole numbers stay, since they may be counts, masks or powers.
#pragma once

#include "graph/graph.h"

namespace pn::accuracy {

inline constexpr float kNudge = 0x1p-20F;

/// The two directions move each element opposite ways, so a value that lies at a threshold crosses it in one of them.
Tensor nudged(const Tensor& values, bool upwards, float by = kNudge);

/// For models whose inputs are whole numbers. A model too large to copy is left as it is.
void nudge_weights(Graph& graph, float by = kNudge);

}  // namespace pn::accuracy
