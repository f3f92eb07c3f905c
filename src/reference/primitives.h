// The evaluator's own declarations. Here no float is narrower than FP32, and the operands have passed the shape rule.
#pragma once

#include "graph/ops.h"
#include "graph/tensor.h"

namespace pn::reference {

using Tensors = std::vector<Tensor>;

// map.cpp
Tensor compute(const op::Map& map, const Tensors& in, const TensorType& out);
// movement.cpp
Tensor compute(const op::Reshape& reshape, const Tensors& in, const TensorType& out);
Tensor compute(const op::Transpose& transpose, const Tensors& in, const TensorType& out);
Tensor compute(const op::Slice& slice, const Tensors& in, const TensorType& out);
Tensor compute(const op::Broadcast& broadcast, const Tensors& in, const TensorType& out);
Tensor compute(const op::Concat& concat, const Tensors& in, const TensorType& out);
Tensor compute(const op::Pad& pad, const Tensors& in, const TensorType& out);
Tensor compute(const op::Upsample& upsample, const Tensors& in, const TensorType& out);
Tensor transposed(const Tensor& x, const Shape& order);
// indexing.cpp
Tensor compute(const op::Gather& gather, const Tensors& in, const TensorType& out);
Tensor compute(const op::GatherElements& gather, const Tensors& in, const TensorType& out);
Tensor compute(const op::Scatter& scatter, const Tensors& in, const TensorType& out);
// reductions.cpp
Tensor compute(const op::Reduce& reduce, const Tensors& in, const TensorType& out);
Tensor compute(const op::Accumulate& accumulate, const Tensors& in, const TensorType& out);
Tensor compute(const op::Softmax& softmax, const Tensors& in, const TensorType& out);
Tensor compute(const op::Normalize& normalize, const Tensors& in, const TensorType& out);
Tensor compute(const op::Pool& pool, const Tensors& in, const TensorType& out);
// selection.cpp
Tensor compute(const op::ArgExtreme& extreme, const Tensors& in, const TensorType& out);
Tensors compute(const op::TopK& top, const Tensors& in, const TensorType& out);
Tensor compute(const op::Suppress& suppress, const Tensors& in, const TensorType& out);
// products.cpp
Tensor compute(const op::MatMul& product, const Tensors& in, const TensorType& out);
Tensor compute(const op::Conv& conv, const Tensors& in, const TensorType& out);
Tensor compute(const op::ConvTranspose& conv, const Tensors& in, const TensorType& out);
Tensor compute(const op::Attention& attention, const Tensors& in, const TensorType& out);

}  // namespace pn::reference
