// Calls to cuBLASLt and cuDNN. Each library is loaded when a plan first needs it.
#pragma once

#include <functional>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/program.h"

namespace pn::cuda {

/// In the order that LibraryCall gives.
using CallOperands = std::array<void*, 6>;
using BoundCall = std::function<void(CUstream)>;

/// `context` is current. Throws Error if the library is missing or refuses the call.
BoundCall bind_call(const LibraryCall& call, const CallOperands& operands, CUcontext context);

}  // namespace pn::cuda
