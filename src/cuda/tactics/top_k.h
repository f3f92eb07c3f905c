// TopK on kernels/top_k.cuh.
#pragma once

#include "cuda/lower/kernel_writer.h"

namespace pn::cuda {

struct TopKGeometry {
  int64_t capacity = 0;  // The elements that top_k can gather; 0 if the kernel must be rank_all.
  Geometry geometry;
};

TopKGeometry top_k_geometry(const DeviceFacts& device, const Size& rows, const Size& count, const Size& k, DType type,
                            int64_t threads);

}  // namespace pn::cuda
