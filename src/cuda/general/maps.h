// Element-wise work on the general kernels, which interpret an Expr.
#pragma once

#include "cuda/general/launcher.h"

namespace pn::cuda::any_shape {

/// The inputs broadcast to the output.
void run_map(Launcher& launcher, const Expr& expr, const std::vector<Array>& inputs, const Array& output);
void run_copy(Launcher& launcher, const Array& from, const Array& to);
void run_fill(Launcher& launcher, double value, const Array& to);
/// output = data + indices * stride, where `data` and `indices` have the output's shape.
void run_gather(Launcher& launcher, const Array& data, const Array& indices, int64_t extent, int64_t stride,
                const Array& output);

/// A map of floats as a product's epilogue.
struct Epilogue {
  general::Map map;
  int64_t registers = 0;
};

/// Whether `expr` leaves a product room for its factors and its bias.
bool fits_epilogue(const Expr& expr, size_t inputs);
/// The product stands for the input numbered inputs.size(). The columns are order.back().
Epilogue make_epilogue(const Expr& expr, const std::vector<Array>& inputs, const Array& output, const Shape& order);

std::vector<BufferId> buffers_of(const std::vector<Array>& arrays);

}  // namespace pn::cuda::any_shape
