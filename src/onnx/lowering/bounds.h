// What is known of a tensor's values before it is computed. It bounds the sizes that are measured from them.
#pragma once

#include "graph/ops.h"
#include "graph/tensor.h"

namespace pn::importer {

struct Bounds {
  std::optional<Size> low, high;
};

Bounds bounds_of(const Tensor& constant);

/// Of one output of a primitive, whose first input has the shape `shape`.
Bounds bounds_after(const Op& op, size_t output, const std::vector<Bounds>& inputs, const Sizes& shape);

}  // namespace pn::importer
