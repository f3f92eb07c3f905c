// A Program as the Plan that engines store and load.
#pragma once

#include "cuda/runtime/program.h"

namespace pn::cuda {

/// The kernels must have been compiled.
std::shared_ptr<const Plan> make_plan(Program program);

/// Throws Error for a damaged plan or one of a later version. Needs no device.
std::shared_ptr<const Plan> read_plan(Reader& reader);

/// `plan` must come from one of the two functions above.
const Program& program_of(const Plan& plan);

/// Each launch's microseconds when it is repeated in a short dependent chain of itself, on arbitrary data.
/// It runs at the typical sizes, and ignores Launch::after. A launch that the device refuses takes infinitely long.
std::vector<double> time_alone(Program trials, int device);

}  // namespace pn::cuda
