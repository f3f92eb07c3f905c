// Moving elements between their storage type and the type that registers hold them in.
#pragma once

#include "kernels/ptx.cuh"

template <class T>
PN_DEVICE T widen(T stored) {
  return stored;
}
PN_DEVICE float widen(f16 stored) { return half_to_float(stored.bits); }
PN_DEVICE float widen(bf16 stored) { return __uint_as_float(u32{stored.bits} << 16); }
PN_DEVICE float widen(e5m2 stored) { return half_to_float(stored.bits << 8); }
PN_DEVICE float widen(e4m3 stored) {
  const int magnitude = stored.bits & 0x7f;
  return half_to_float(magnitude == 0x7f ? 0x7e00 : (stored.bits & 0x80) << 8 | magnitude << 7) * 256.0F;
}

/// Rounds to nearest even and saturates.
template <int kMantissaBits>
PN_DEVICE u8 float_to_fp8(float value) {
  constexpr int kLowest = kMantissaBits == 3 ? -6 : -14;
  const int sign = __float_as_uint(value) >> 24 & 0x80;
  if (value != value) return sign | 0x7f;
  const float magnitude = fminf(fabsf(value), kMantissaBits == 3 ? 448.0F : 57344.0F);
  const int power = static_cast<int>(__float_as_uint(magnitude) >> 23) - 127;
  const int exponent = power < kLowest ? kLowest : power;
  const float steps = rintf(magnitude * __uint_as_float((127 + kMantissaBits - exponent) << 23));
  return sign | (((exponent - kLowest) << kMantissaBits) + static_cast<int>(steps));
}

template <class T, class Wide>
PN_DEVICE T narrow(Wide value) {
  if constexpr (kSame<T, f16>) {
    return {float_to_half(value)};
  } else if constexpr (kSame<T, bf16>) {
    return {static_cast<u16>(pack_bfloats(value, 0))};
  } else if constexpr (kSame<T, e4m3> || kSame<T, e5m2>) {
    return {float_to_fp8<(kSame<T, e4m3> ? 3 : 2)>(value)};
  } else {
    return static_cast<T>(value);
  }
}

/// kCount elements from an address that is aligned to their size, or to 16 bytes.
template <int kCount, class T>
PN_DEVICE auto load(const T* from) {
  Vec<decltype(widen(*from)), kCount> values;
  if constexpr ((kSame<T, f16> || kSame<T, bf16>)&&kCount > 1) {  // Whole words keep the load in one piece.
    const auto pairs = *reinterpret_cast<const Vec<u32, kCount / 2>*>(from);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = widen(T{static_cast<u16>(pairs.at[i / 2] >> i % 2 * 16)});
  } else {
    const auto stored = *reinterpret_cast<const Vec<T, kCount>*>(from);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = widen(stored.at[i]);
  }
  return values;
}

template <class T, class Wide, int kCount>
PN_DEVICE void store(T* to, const Vec<Wide, kCount>& values) {
  if constexpr ((kSame<T, f16> || kSame<T, bf16>)&&kCount > 1) {
    Vec<u32, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      pairs.at[i / 2] =
          kSame<T, f16> ? pack_halves(values.at[i], values.at[i + 1]) : pack_bfloats(values.at[i], values.at[i + 1]);
    }
    *reinterpret_cast<Vec<u32, kCount / 2>*>(to) = pairs;
  } else if constexpr (sizeof(T) == 1 && kCount >= 4 && !kSame<T, e4m3> && !kSame<T, e5m2>) {
    Vec<u32, kCount / 4> words{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) words.at[i / 4] |= u32{static_cast<u8>(values.at[i])} << i % 4 * 8;
    *reinterpret_cast<Vec<u32, kCount / 4>*>(to) = words;
#ifdef PN_CONVERTS_FP8
  } else if constexpr (kSame<T, e4m3> && kCount >= 4) {
    Vec<u32, kCount / 4> words{};
#pragma unroll
    for (int i = 0; i < kCount; i += 2) words.at[i / 4] |= u32{pack_e4m3(values.at[i], values.at[i + 1])} << i % 4 * 8;
    *reinterpret_cast<Vec<u32, kCount / 4>*>(to) = words;
#endif
  } else {
    Vec<T, kCount> stored;
#pragma unroll
    for (int i = 0; i < kCount; ++i) stored.at[i] = narrow<T>(values.at[i]);
    *reinterpret_cast<Vec<T, kCount>*>(to) = stored;
  }
}

// Index arithmetic on numbers that are known not to be negative: unsigned division by a constant is cheaper.
PN_DEVICE int quot(int index, u32 divisor) { return static_cast<u32>(index) / divisor; }
PN_DEVICE int rest(int index, u32 divisor) { return static_cast<u32>(index) % divisor; }
PN_DEVICE bool inside(int index, u32 extent) { return static_cast<u32>(index) < extent; }
PN_DEVICE int clamp_index(int index, int extent) { return max(min(index, extent - 1), 0); }

/// Where a run of updates starts. One past `last` raises Report::bad_index and reads as `last`.
PN_DEVICE int checked_start(i64 start, int last, u32* fault) {
  if (static_cast<u64>(start) <= static_cast<u64>(last)) return static_cast<int>(start);
  *fault = 1;
  return last;
}

/// An index that came from data. One that is out of range raises Report::bad_index and reads as 0.
PN_DEVICE int checked_index(i64 index, int extent, u32* fault) {
  if (index < 0) index += extent;
  if (static_cast<u64>(index) < static_cast<u64>(extent)) return static_cast<int>(index);
  *fault = 1;
  return 0;
}
