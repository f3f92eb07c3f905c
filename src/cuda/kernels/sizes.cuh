// Sizes that are known only at run time. A kernel loads its own from a table in device memory as it starts, so one
// CUDA graph serves every shape. For a fixed size, all of this folds to a constant.
#pragma once

#include "kernels/types.cuh"

/// What is known of an extent when the kernel is compiled.
template <int kLow, int kHigh, int kDivisor>
struct Extent {
  static constexpr int kLeast = kLow, kMost = kHigh;
  static constexpr int kFactor = kDivisor;  // It is a multiple of this.
  static constexpr bool kFixed = kLow == kHigh;
};

/// Division by `value`, as a multiplication and a shift.
struct Divisor {
  int value, magic, shift;
};

/// Exact for every index from 0 to 2^31 - 1.
PN_DEVICE int quot(int index, Divisor divisor) {
  return __umulhi(2 * static_cast<u32>(index), static_cast<u32>(divisor.magic)) >> divisor.shift;
}
PN_DEVICE int rest(int index, Divisor divisor) { return index - quot(index, divisor) * divisor.value; }

// The host prepares these, as cuda/runtime/schedule_sizes.cpp does, unless a size depends on what the run has measured.
PN_DEVICE int shift_for(i64 divisor) { return divisor <= 1 ? 0 : 32 - __clz(static_cast<int>(divisor - 1)); }
PN_DEVICE int magic_for(i64 divisor) {
  const u64 positive = divisor <= 1 ? 1 : divisor;
  return static_cast<int>(((u64{1} << (31 + shift_for(divisor))) + positive - 1) / positive);
}
PN_DEVICE i64 size_quotient(i64 a, i64 b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
PN_DEVICE i64 size_least(i64 a, i64 b) { return a < b ? a : b; }
PN_DEVICE i64 size_greatest(i64 a, i64 b) { return a < b ? b : a; }
