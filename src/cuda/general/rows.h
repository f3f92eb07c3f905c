// The primitives that work along rows, on the general kernels.
#pragma once

#include "cuda/general/launcher.h"

namespace pn::cuda::any_shape {

/// For a Reduce, ArgExtreme, Softmax, Normalize, Accumulate, Scatter, TopK or Suppress.
void run_rows(Launcher& launcher, const Node& node, const std::vector<Array>& inputs,
              const std::vector<Array>& outputs);

}  // namespace pn::cuda::any_shape
