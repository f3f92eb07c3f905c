// Kernels in which each element stands alone: copies, and the nodes that could have been lazy.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda {

/// `node` computes the elements; without one they are read from `value`. They are stored as those of `stored`.
void launch_elementwise(Lowering& lowering, const Node* node, ValueId value, const Shape& read_order, ValueId stored,
                        const Placement& to, DType type, StepInfo info);

StepInfo copy_info(const Value& value, DType type);

/// Launches a kernel that writes `value`, lazy or stored, to `to` as `type`.
void copy_value(Lowering& lowering, ValueId value, const Placement& to, DType type);

}  // namespace pn::cuda
