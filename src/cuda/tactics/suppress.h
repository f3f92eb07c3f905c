// Suppress on kernels/suppress.cuh.
#pragma once

#include "cuda/lower/kernel_writer.h"

namespace pn::cuda {

/// `shape` is the result's. Throws Error if it has too many boxes.
Geometry suppress_geometry(const DeviceFacts& device, const Node& node, const Sizes& shape);

}  // namespace pn::cuda
