// Reduce, ArgExtreme, Softmax and Normalize on kernels/rows.cuh.
#pragma once

#include "cuda/tactics/map_run.h"

namespace pn::cuda {

/// Writes finish(place, values, constants) for a run whose result has its input's shape. The epilogue's inputs that
/// `is_early` picks get constants(early_place), so that the kernel can load them ahead of time, or only once.
void write_row_finish(KernelWriter& writer, const Context& context, const MapRun& run, const Lanes& lanes,
                      const std::function<bool(ValueId)>& is_early, std::string_view early_place,
                      std::string_view place);

}  // namespace pn::cuda
