// The evaluator's own declarations. Here no float is narrower than FP32, and the operands have passed the shape rule.
#pragma once

#include "graph/ops.h"
#include "graph/tensor.h"

namespace pn::reference {

using Tensors = std::vector<Tensor>;

/// What a primitive's first output must be.
struct Result {
  DType type = DType::F32;
  Shape shape;
};

/// One primitive whose sizes are numbers. Leaves narrow floats in FP32, unless it only moves them.
Tensors compute_unrounded(const Op& op, Tensors inputs);

// map.cpp
Tensor compute(const op::Map& map, const Tensors& in, const Result& out);
// movement.cpp
Tensor compute(const op::Reshape& reshape, const Tensors& in, const Result& out);
Tensor compute(const op::Transpose& transpose, const Tensors& in, const Result& out);
Tensor compute(const op::Slice& slice, const Tensors& in, const Result& out);
Tensor compute(const op::Broadcast& broadcast, const Tensors& in, const Result& out);
Tensor compute(const op::Concat& concat, const Tensors& in, const Result& out);
Tensor compute(const op::Pad& pad, const Tensors& in, const Result& out);
Tensor compute(const op::Upsample& upsample, const Tensors& in, const Result& out);
Tensor compute(const op::Count& count, const Tensors& in, const Result& out);
Tensor transposed(const Tensor& x, const Shape& order);
// indexing.cpp
Tensor compute(const op::Gather& gather, const Tensors& in, const Result& out);
Tensor compute(const op::GatherElements& gather, const Tensors& in, const Result& out);
Tensor compute(const op::Scatter& scatter, const Tensors& in, const Result& out);
Tensor compute(const op::Append& append, const Tensors& in, const Result& out);
// reductions.cpp
Tensor compute(const op::Reduce& reduce, const Tensors& in, const Result& out);
Tensor compute(const op::Accumulate& accumulate, const Tensors& in, const Result& out);
Tensor compute(const op::Softmax& softmax, const Tensors& in, const Result& out);
Tensor compute(const op::Normalize& normalize, const Tensors& in, const Result& out);
Tensor compute(const op::Pool& pool, const Tensors& in, const Result& out);
// selection.cpp
Tensor compute(const op::ArgExtreme& extreme, const Tensors& in, const Result& out);
Tensors compute(const op::TopK& top, const Tensors& in, const Result& out);
Tensor compute(const op::Suppress& suppress, const Tensors& in, const Result& out);
Tensors compute(const op::Positions& positions, const Tensors& in, const Result& out);
Tensor compute(const op::PickBoxes& pick, const Tensors& in, const Result& out);
// recurrent.cpp
Tensors compute(const op::Recurrent& layer, const Tensors& in, const Result& out);
// products.cpp
Tensor compute(const op::MatMul& product, const Tensors& in, const Result& out);
Tensor compute(const op::PackedMatMul& product, const Tensors& in, const Result& out);
Tensor compute(const op::Conv& conv, const Tensors& in, const Result& out);
Tensor compute(const op::ConvTranspose& conv, const Tensors& in, const Result& out);
Tensor compute(const op::Attention& attention, const Tensors& in, const Result& out);

}  // namespace pn::reference
