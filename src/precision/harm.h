// Measures what each layer costs in accuracy when it alone multiplies in a lower type.
#pragma once

#include "precision/calibration.h"
#include "precision/eight_bit.h"

namespace pn::precision {

/// For each of `layers`, the error that reaches the graph's last layers. Their results are judged instead of the
/// outputs, which jump where a top-k or a threshold follows.
std::vector<double> measure_harm(const Graph& graph, const std::vector<NodeId>& layers, DType type, bool zero_points,
                                 const Measurements& measured, Calibration& calibration);

}  // namespace pn::precision
