// Stores values in the 16-bit type of the layers that they lead to. What leads to no such layer, such as a detector's
// box decoding, stays FP32 from the last layer's accumulator on.
#pragma once

#include "precision/hazards.h"

namespace pn::precision {

/// The values around 8-bit layers get `around_eight_bit`, and those layers' weights are left alone.
void choose_half_storage(Graph& graph, const Owners& owners, const Hazards& hazards, const std::vector<Layer>& layers,
                         DType around_eight_bit);

}  // namespace pn::precision
