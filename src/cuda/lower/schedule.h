// Turns steps over buffers into launches over addresses: the true dependencies, and an arena that respects them.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda {

/// The kernels are left to compile.
Program schedule(const Lowering& lowering);

/// Adds a step to a program that is only timed, with each of its activations somewhere in the arena.
void add_trial_launch(const Lowering& lowering, const Step& step, Program& program);

}  // namespace pn::cuda
