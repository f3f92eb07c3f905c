// Kernels in which each element stands alone: copies, and the nodes that could have been lazy.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda {

/// Launches a kernel that writes `value`, lazy or stored, to `to` as `type`.
void copy_value(Lowering& lowering, ValueId value, const Placement& to, DType type);

}  // namespace pn::cuda
