// Where weights do not stay in the L2 cache from one run to the next, each kernel fetches some of those that follow it.
// So memory stays busy between kernels, and no kernel starts with a wait for it.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda {

/// How many stretches a kernel can fetch. Each is two arguments, its start and its end, after all others.
inline constexpr int kWarmedStretches = 4;

/// Whether this build's kernels take those arguments.
bool warms_weights(const Context& context);

/// Points them, for the steps that have them, at the weights of later steps. Until then they are empty stretches.
void plan_warming(Lowering& lowering);

}  // namespace pn::cuda
