// Runs a Program.
#pragma once

#include "cuda/runtime/program.h"

namespace pn::cuda {

/// Throws Error if the device is missing or cannot run the program.
std::shared_ptr<Executable> load_program(std::shared_ptr<const Program> program, int device);

}  // namespace pn::cuda
