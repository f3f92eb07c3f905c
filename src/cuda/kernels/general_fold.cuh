// Pooling, and the convolutions and products that the tensor cores do not take: a thread for each result.
#pragma once

#include "kernels/general_elements.cuh"

namespace general {

/// The input position under a tap, or -1.
PN_DEVICE int under_tap(const Slide& slide, bool transposed, int result, int tap) {
  const int shift = tap * slide.dilation - slide.pad;
  if (transposed && (result - shift) % slide.stride != 0) return -1;
  const int at = transposed ? (result - shift) / slide.stride : result * slide.stride + shift;
  return inside(at, slide.extent) ? at : -1;
}

template <class T>
PN_DEVICE void fold_one(const Fold& fold, const Buffers& buffers, const Position& position) {
  const int a = position.in(fold.a);
  const int b = position.in(fold.b);
  const auto under = [&](int axis, int tap) {
    return fold.has_window != 0 ? under_tap(fold.slides[axis], fold.transposed != 0, position.at[2 + axis], tap) : 0;
  };
  const Slide(&slides)[3] = fold.slides;
  T total = identity<T>(fold.combine);
  T taps = 0;
  for (int k = 0; k < slides[2].taps; ++k) {
    for (int j = 0, z = under(2, k); j < slides[1].taps && z >= 0; ++j) {
      for (int i = 0, y = under(1, j); i < slides[0].taps && y >= 0; ++i) {
        const int x = under(0, i);
        if (x < 0) continue;
        const int at_a = a + x * slides[0].input_stride + y * slides[1].input_stride + z * slides[2].input_stride;
        const int at_b = b + i * slides[0].weight_stride + j * slides[1].weight_stride + k * slides[2].weight_stride;
#pragma unroll 1
        for (int depth = 0; depth < fold.depth; ++depth) {
          T term = read<T>(fold.a, buffers.at[0], at_a + depth * fold.a_depth_stride);
          if (fold.has_weights != 0)
            term = fn::mul(term, read<T>(fold.b, buffers.at[1], at_b + depth * fold.b_depth_stride));
          total = combined(fold.combine, total, term);
        }
        taps += 1;
      }
    }
  }
  if (fold.combine == kMean) total = fn::div(total, taps);
  if (fold.has_bias != 0) total = fn::add(total, read<T>(fold.bias, buffers.at[2], position.in(fold.bias)));
  write(fold.output, buffers.output(), position.in(fold.output), total);
}

template <int kThreads>
PN_DEVICE void fold(const Fold& fold, const Buffers& buffers) {
  const int item = blockIdx.x * kThreads + threadIdx.x;
  const Position position(fold.results, item);
  await_inputs(Launch{});
  if (item >= fold.results.count) return;
  with_register(logical_type(fold.output), [&](auto wide) { fold_one<decltype(wide)>(fold, buffers, position); });
}

}  // namespace general
