// Lowers a graph to the general kernels alone: see kernels.h.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda::any_shape {

Lowering lower(const Context& context);

}  // namespace pn::cuda::any_shape
