// Finds a GPU's Pace, by which the cost models' rates are scaled. Its figures are rounded to steps of about 1.4 times,
// so that noise in a measurement seldom changes an engine.
#pragma once

#include "cuda/compiler/compiler.h"
#include "cuda/runtime/device.h"
#include "route/choices.h"

namespace pn::cuda {

/// From what its maker states.
Pace stated_pace(const DeviceFacts& facts);

/// From a few milliseconds of kernels on the GPU, or from what the cache folder remembers of them.
Pace measured_pace(const DeviceFacts& facts, const KernelCompiler& compiler, int device);

/// The one that the route names, else `own()`. Either way the resolved route names it.
Pace settled_pace(Choices& choices, const std::function<Pace()>& own);

/// As a route has it.
std::string text_of(const Pace& pace);

}  // namespace pn::cuda
