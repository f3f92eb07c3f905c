// Conv, ConvTranspose, MatMul and Pool on the general kernels.
#pragma once

#include "cuda/general/launcher.h"

namespace pn::cuda::any_shape {

/// The Map after a product, which stands for its input numbered inputs.size().
struct Follower {
  Expr expr;
  std::vector<Array> inputs;
};

/// The type that the tensor cores multiply this node in; nothing if they do not take it.
std::optional<DType> tensor_core_type(const Context& context, const Node& node);
std::optional<DType> tensor_core_type(const Context& context, DType type);

/// `a` and `b` lie as they may. `conv` is null for a MatMul.
void run_product(Launcher& launcher, const op::Conv* conv, DType type, const Array& a, const Array& b,
                 const Follower& follower, const Array& output);

/// The order in which run_product wants the second factor's axes.
Shape weight_order(bool is_conv, int64_t rank);

void run_fold(Launcher& launcher, const Op& op, const std::vector<Array>& inputs, const Array& output);

}  // namespace pn::cuda::any_shape
