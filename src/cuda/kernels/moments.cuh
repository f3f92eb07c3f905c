// A norm without a kernel of its own. The product before it stores the moments of a few parts of each row, and whatever
// reads the norm's result adds those up.
#pragma once

#include "kernels/scalar.cuh"

/// Over four neighbouring lanes. The whole warp calls it.
PN_DEVICE float quad_sum(float value) {
  value += __uint_as_float(shuffle_xor(__float_as_uint(value), 1));
  return value + __uint_as_float(shuffle_xor(__float_as_uint(value), 2));
}

struct alignas(8) Moments {
  float sum = 0, squares = 0;

  template <int kCount>
  PN_DEVICE void add(const Vec<float, kCount>& values) {
#pragma unroll
    for (const float value : values.at) sum += value, squares = fmaf(value, value, squares);
  }
};

struct RowNorm {
  float factor, shift;

  PN_DEVICE float of(float x) const { return fmaf(x, factor, shift); }
};

/// Of what the lanes of a quad hold. A negative row is none.
template <class Spec>
PN_DEVICE void store_moments(const Spec& spec, int row, int part, Moments own) {
  if constexpr (Spec::kMomentParts > 0) {
    const Moments all{quad_sum(own.sum), quad_sum(own.squares)};
    if (row >= 0 && threadIdx.x % 4 == 0)
      reinterpret_cast<Moments*>(spec.moments)[row * Spec::kMomentParts + part] = all;
  }
}

/// A lane's share of a row's moments. With kSharers of 4, the lanes of each quad ask for one row together.
template <int kParts, int kSharers>
struct RowMoments {
  Moments own[(kParts + kSharers - 1) / kSharers];

  static PN_DEVICE RowMoments load(const float* moments, int row) {
    RowMoments loaded;
#pragma unroll
    for (int first = 0; first < kParts; first += kSharers) {
      const int part = min(first + int(threadIdx.x % kSharers), kParts - 1);
      loaded.own[first / kSharers] = reinterpret_cast<const Moments*>(moments)[row * kParts + part];
    }
    return loaded;
  }

  PN_DEVICE RowNorm norm(bool centred, float share, float epsilon) const {
    Moments all;
#pragma unroll
    for (int first = 0; first < kParts; first += kSharers) {
      if (first + int(threadIdx.x % kSharers) >= kParts) break;
      all.sum += own[first / kSharers].sum, all.squares += own[first / kSharers].squares;
    }
    if constexpr (kSharers > 1) all = {quad_sum(all.sum), quad_sum(all.squares)};
    const float mean = centred ? all.sum * share : 0;
    // A smaller variance is lost in the rounding of the row's 16 bits.
    const float variance = max_or_nan(fmaf(-mean, mean, all.squares * share), mean * mean * 0x1p-22F);
    const float factor = rsqrtf(variance + epsilon);
    return {factor, -mean * factor};
  }
};
