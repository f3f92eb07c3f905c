// What the attention kernels share.
#pragma once

#include "kernels/scalar.cuh"

inline constexpr float kLog2OfE = 1.442695041F;

/// exp(score - top), where both may be minus infinity.
PN_DEVICE float softmax_weight(float score, float top) {
  return fast_exp2((score - (top == lowest<float>() ? 0 : top)) * kLog2OfE);
}

PN_DEVICE float from_lane_xor(float value, int mask) {
  return __uint_as_float(shuffle_xor(__float_as_uint(value), mask));
}

template <class T>
PN_DEVICE u32 pack_pair(float low, float high) {
  return kSame<T, f16> ? pack_halves(low, high) : pack_bfloats(low, high);
}
