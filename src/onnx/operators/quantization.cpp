// The QLinear operators become dequantise, compute, quantise: the same form as a Q/DQ model.
#include "onnx/operators/quantization.h"

#include <algorithm>
#include <functional>

#include "onnx/operators/windows.h"

namespace pn::importer {
namespace {

/// A scale or a zero point, shaped to broadcast against `x`.
Val spread_over(const Val& x, const Val& parameter, int64_t axis, int64_t block = 0) {
  if (parameter.count() == 1) return reshape(parameter, {});
  if (block > 0) return slice(repeat(parameter, axis, std::min(block, x.dim(axis).high())), axis, 0, x.dim(axis));
  return parameter.rank() == 1 ? along(parameter, x.axis(axis), x.rank()) : parameter;
}

Val dequantize(const Val& x, const Val& scale, const Val& zero, int64_t axis, int64_t block) {
  require(is_float(scale.type()) && (!zero || zero.type() == x.type()),
          "a float scale and a zero point of its input's type");
  return apply(Fn::Dequantize,
               {x, spread_over(x, scale, axis, block), zero ? spread_over(x, zero, axis, block) : scalar(0, x.type())});
}

Val quantize(const Val& x, const Val& scale, const Val& zero, int64_t axis, int64_t block) {
  const Val real = is_float(x.type()) ? x : cast(x, DType::F32);
  return apply(Fn::Quantize,
               {real, spread_over(x, cast(scale, real.type() == DType::F64 ? real.type() : DType::F32), axis, block),
                spread_over(x, zero, axis, block)});
}

Val lower_quantize_linear(const Call& call) {
  const Val zero = call[2] ? call[2] : scalar(0, call.element("output_dtype", DType::U8));
  if (is_float(zero.type()) && !call.flag("saturate", true)) unsupported("A conversion to FP8 without saturation");
  return quantize(call[0], call[1], zero, call.integer("axis", 1), call.size("block_size", 0, 0));
}

/// A constant matrix in blocks down its columns, as weight-only quantisers write one. Nothing for any other.
Val packed_matrix(const Call& call) {
  const Val& steps = call[0];
  const Val& scales = call[1];
  const op::PackedMatMul form{call.has(kWidenedInputs) ? 4 : 8, call.size("block_size", 0, 0)};
  if (!steps.is_constant() || steps.rank() != 2 || (steps.type() != DType::I8 && steps.type() != DType::U8)) return {};
  const int64_t depth = steps.dim(0).number();
  if (!PackedWeights::suits(depth, form.bits, form.block) || steps.axis(call.integer("axis", 1)) != 0) return {};
  const Sizes blocks{ceil_div(depth, form.block), steps.dim(1)};
  const auto covers = [&](const Val& parameter) { return parameter.is_constant() && parameter.shape() == blocks; };
  if (!covers(scales) || !is_float(scales.type()) || size_of(scales.type()) % 2 != 0 || scales.type() == DType::F64 ||
      call.element("output_dtype", scales.type()) != scales.type() ||
      (call[2] && (!covers(call[2]) || call[2].type() != steps.type()))) {
    return {};
  }
  const auto zeros = call[2] ? std::optional(call[2].tensor()) : std::nullopt;
  return Val::of_packed(PackedWeights::of_steps(form, steps.tensor(), scales.tensor(), zeros), depth);
}

Val lower_dequantize_linear(const Call& call) {
  if (const Val matrix = packed_matrix(call)) return matrix;
  const Val real = dequantize(call[0], call[1], call[2], call.integer("axis", 1), call.size("block_size", 0, 0));
  return cast(real, call.element("output_dtype", real.type()));
}

Val centred(const Val& x, const Val& zero, int64_t axis) {
  return zero ? cast(x, DType::F32) - cast(spread_over(x, zero, axis), DType::F32) : cast(x, DType::F32);
}

/// Whether no partial sum of a product with these centred weights can pass 2^24, where FP32 stops being exact. An 8-bit
/// value is within 255 of its zero point, so the weights' magnitudes, summed over `summed_axes`, bound every sum.
bool is_exact_in_fp32(const Val& weights, const Shape& summed_axes) {
  double bound = 255;
  for (const int64_t summed : summed_axes) bound *= static_cast<double>(weights.dim(summed).high());
  if (bound * 255 >= 0x1p24 && weights.is_constant() && weights.count() != 0) {
    const Val sums = reduce(op::Combine::Sum, apply(Fn::Abs, weights), summed_axes);
    const Val largest = reduce(op::Combine::Max, sums, count_up(sums.rank()));
    if (largest.is_constant()) bound = largest.real();
  }
  return bound * 255 < 0x1p24;
}

/// An integer product on the fast FP32 kernels. A sum that is too long to be exact there is halved until it is not.
struct IntegerProduct {
  std::function<Val(const Val& x, const Val& weights)> multiply;
  int64_t depth_axis;  // Of x. It pairs with the first of `summed_axes`.
  Shape summed_axes;   // Of the weights.

  /// Both operands are centred, in FP32.
  [[nodiscard]] Val of(const Val& x, const Val& weights, int halvings_left = 6) const {
    if (is_exact_in_fp32(weights, summed_axes)) return cast(multiply(x, weights), DType::I32);
    const Size depth = weights.dim(summed_axes[0]);
    if (halvings_left == 0 || depth.low() < 2 || depth != x.dim(depth_axis)) {
      return multiply(cast(x, DType::I32), cast(weights, DType::I32));
    }
    const auto part = [&](const Size& start, const Size& count) {
      return of(slice(x, depth_axis, start, count), slice(weights, summed_axes[0], start, count), halvings_left - 1);
    };
    const Val first = part(0, depth / 2);
    return first + part(depth / 2, depth - depth / 2);
  }
};

Val lower_conv_integer(const Call& call) {
  require(call[1].rank() > 2, "weights of rank 3 or more");
  const IntegerProduct product{[&](const Val& x, const Val& weights) { return convolve(call, x, weights, {}); }, 1,
                               part_of(count_up(call[1].rank()), 1)};
  return product.of(centred(call[0], call[2], 1), centred(call[1], call[3], 0));
}

Val lower_mat_mul_integer(const Call& call) {
  const IntegerProduct product{matmul, -1, {call[1].rank() > 1 ? -2 : -1}};
  return product.of(centred(call[0], call[2], -2), centred(call[1], call[3], -1));
}

Val lower_q_linear_conv(const Call& call) {
  const Val bias = call[8] ? cast(call[8], DType::F32) * (reshape(call[1], {}) * reshape(call[4], {-1})) : Val();
  return requantized(call, convolve(call, dequantized(call, 0), dequantized(call, 3, 0), bias), 6, call[0].type());
}

Val lower_q_linear_mat_mul(const Call& call) {
  return requantized(call, matmul(dequantized(call, 0, -2), dequantized(call, 3, -1)), 6, call[0].type());
}

const Family kQuantization{
    "Quantisation",
    {
        {"ConvInteger", "auto_pad dilations group kernel_shape pads strides", lower_conv_integer},
        {"DequantizeLinear", "axis block_size output_dtype", lower_dequantize_linear},
        {"DynamicQuantizeLinear", "", [](const Call& call) { return quantize_dynamically(call[0]); }},
        {"MatMulInteger", "", lower_mat_mul_integer},
        {"QLinearConv", "auto_pad dilations group kernel_shape pads strides", lower_q_linear_conv},
        {"QLinearMatMul", "", lower_q_linear_mat_mul},
        {"QuantizeLinear", "axis block_size output_dtype precision saturate", lower_quantize_linear,
         "Divides in FP32."},
        {"com.microsoft::DequantizeLinear", "axis", lower_dequantize_linear},
        {"com.microsoft::QuantizeLinear", "axis", lower_quantize_linear},
    }};

}  // namespace

Val dequantized(const Call& call, size_t first, int64_t axis) {
  return dequantize(call[first], cast(call[first + 1], DType::F32), call[first + 2], axis, 0);
}

Val requantized(const Call& call, const Val& x, size_t scale, DType fallback) {
  return quantize(x, call[scale], call[scale + 1] ? call[scale + 1] : scalar(0, fallback), 1, 0);
}

Vals quantize_dynamically(const Val& x) {
  const auto extreme = [&](op::Combine combine) { return reshape(reduce(combine, x, count_up(x.rank())), {}); };
  const Val lowest = minimum(extreme(op::Combine::Min), 0);
  const Val range = maximum(extreme(op::Combine::Max), 0) - lowest;
  const Val scale = where(equal(range, 0), 1, range / 255);
  const Val zero = cast(apply(Fn::Round, clamp(0 - lowest / scale, 0, 255)), DType::U8);
  return {apply(Fn::Quantize, {x, scale, zero}), scale, zero};
}

}  // namespace pn::importer
