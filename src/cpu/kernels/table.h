// Gathers every loop for the instruction set being compiled.
#pragma once

#include "cpu/kernels/convert.h"
#include "cpu/kernels/line_winograd.h"
#include "cpu/kernels/lines.h"
#include "cpu/kernels/lone_query.h"
#include "cpu/kernels/look_up.h"
#include "cpu/kernels/multiply.h"
#include "cpu/kernels/paired.h"
#include "cpu/kernels/recurrent.h"
#include "cpu/kernels/resample.h"
#include "cpu/kernels/stored.h"
#include "cpu/kernels/window.h"
#include "cpu/kernels/winograd.h"

namespace pn::cpu {
namespace {

PN_INLINE Floats quantized(Floats x, Floats scale, Floats zero, float lowest) {
  const Floats steps = round_even(x / scale) + zero;
  return replace_nan(clamp(steps, lowest, lowest + 255), steps, Floats{});
}

Kernels kernel_table() {
  Kernels table{.tiles = kTiles,
                .multiply = {multiply<Arithmetic::F32>},
                .stage_paired_row = stage_paired_row,
                .multiply_paired = multiply_paired,
                .convert = convert,
                .finish = finish_rows,
                .interleave = interleave,
                .depthwise = depthwise,
                .pool = pool,
                .winograd_input = winograd_input,
                .winograd_output = winograd_output,
                .line_input = transform_line_of<true>,
                .line_output = transform_line_of<false>,
                .resample = resample,
                .look_up_bytes = look_up_bytes,
                .multiply_row = multiply_row,
                .stage_stored_row = stage_stored_row,
                .multiply_stored = multiply_stored,
                .widen_stored = widen_stored,
                .advance_cells = advance_cells,
                .column_softmax = column_softmax,
                .attend_alone = attend_alone,
                .softmax = softmax,
                .normalize = normalize,
                .fold_line = fold_line,
                .fold_rows = fold_rows};
#define PN_LOOP(Name, result)                                                                                       \
  table.loops[int(VectorFn::Name)] = [](float* out, const float* as, const float* bs, const float* cs, int64_t n) { \
    for (int64_t i = 0; i < n; i += kLanes) {                                                                       \
      [[maybe_unused]] const Floats a = load(as + i), b = load(bs + i), c = load(cs + i);                           \
      store(out + i, Floats(result));                                                                               \
    }                                                                                                               \
  }
  PN_LOOP(Neg, -a);
  PN_LOOP(Abs, magnitude(a));
  PN_LOOP(Floor, round_down(a));
  PN_LOOP(Ceil, -round_down(-a));
  PN_LOOP(Round, round_even(a));
  PN_LOOP(Sqrt, square_root(a));
  PN_LOOP(Exp, exp(a));
  PN_LOOP(Log, log(a));
  PN_LOOP(Softplus, softplus(a));
  PN_LOOP(IsNan, replace_nan(Floats{}, a, splat(1)));
  PN_LOOP(Erf, erf(a));
  PN_LOOP(Tanh, tanh(a));
  PN_LOOP(Relu, at_least(a, Floats{}));
  PN_LOOP(Sigmoid, activate<Activation::Sigmoid>(a));
  PN_LOOP(Silu, activate<Activation::Silu>(a));
  PN_LOOP(Gelu, activate<Activation::Gelu>(a));
  PN_LOOP(GeluTanh, activate<Activation::GeluTanh>(a));
  PN_LOOP(HardSwish, activate<Activation::HardSwish>(a));
  PN_LOOP(Add, a + b);
  PN_LOOP(Sub, a - b);
  PN_LOOP(Mul, (a * b));
  PN_LOOP(Div, a / b);
  PN_LOOP(Min, minimum(a, b));
  PN_LOOP(Max, maximum(a, b));
  PN_LOOP(Equal, a == b ? splat(1) : Floats{});
  PN_LOOP(Less, a < b ? splat(1) : Floats{});
  PN_LOOP(LessEqual, a <= b ? splat(1) : Floats{});
  PN_LOOP(Select, a != 0 ? b : c);
  PN_LOOP(QuantizeU8, quantized(a, b, c, 0));
  PN_LOOP(QuantizeI8, quantized(a, b, c, -128));
  PN_LOOP(Dequantize, ((a - c) * b));
  PN_LOOP(Saturate,
          replace_nan(at_most(at_least(with_sign_of(round_down(magnitude(a)), a) + 0.0F, b), c), a, Floats{}));
#undef PN_LOOP
  table.loops[int(VectorFn::Sin)] = sines<false>;
  table.loops[int(VectorFn::Cos)] = sines<true>;
  return table;
}

}  // namespace
}  // namespace pn::cpu
