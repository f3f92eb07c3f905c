// One vector of the instruction set being compiled, and the few operations that the compiler's own vector types lack.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "cpu/kernels/kernels.h"

#define PN_INLINE [[gnu::always_inline]] inline
#define PN_UNROLL _Pragma("GCC unroll 32")
// Keeps the compiler from starting later work before these two vectors are ready, which would spill registers.
#if defined(__AVX2__)
#define PN_IN_ORDER(a, b) asm volatile("" : "+v"(a), "+v"(b))
#else
#define PN_IN_ORDER(a, b)
#endif

namespace pn::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Words = uint32_t __attribute__((vector_size(kLanes * 4)));
using Shorts = uint16_t __attribute__((vector_size(kLanes * 2)));
using Bytes = uint8_t __attribute__((vector_size(kLanes)));

constexpr float kInfinity = __builtin_inff();

PN_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

PN_INLINE Floats splat(float value) { return value - Floats{}; }

PN_INLINE Ints lane_numbers() {
  Ints numbers{};
  PN_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

template <class Vector = Floats>
PN_INLINE Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
PN_INLINE void store(void* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

/// The first `count` lanes; the rest are zero.
template <class Vector = Floats>
PN_INLINE Vector load(const void* from, int64_t count) {
  if (count >= kLanes) return load<Vector>(from);
#if defined(__AVX512F__)
  const __mmask16 mask = (1U << count) - 1;
  if constexpr (sizeof(Vector) == 64) return Vector(_mm512_maskz_loadu_epi32(mask, from));
  if constexpr (sizeof(Vector) == 32) return Vector(_mm256_maskz_loadu_epi16(mask, from));
  if constexpr (sizeof(Vector) == 16) return Vector(_mm_maskz_loadu_epi8(mask, from));
#else
#if defined(__AVX2__)
  if constexpr (sizeof(Vector) == 32) {
    return Vector(_mm256_maskload_ps(static_cast<const float*>(from), __m256i(lane_numbers() < int32_t(count))));
  }
#endif
  Vector vector{};
  __builtin_memcpy(&vector, from, (count & (kLanes - 1)) * sizeof vector[0]);
  return vector;
#endif
}

template <class Vector>
PN_INLINE void store(void* to, Vector vector, int64_t count) {
  if (count >= kLanes) return store(to, vector);
#if defined(__AVX512F__)
  const __mmask16 mask = (1U << count) - 1;
  if constexpr (sizeof(Vector) == 64) _mm512_mask_storeu_epi32(to, mask, __m512i(vector));
  if constexpr (sizeof(Vector) == 32) _mm256_mask_storeu_epi16(to, mask, __m256i(vector));
  if constexpr (sizeof(Vector) == 16) _mm_mask_storeu_epi8(to, mask, __m128i(vector));
#else
#if defined(__AVX2__)
  if constexpr (sizeof(Vector) == 32) {
    // AMD's cores take dozens of cycles over a masked store.
    auto* const floats = static_cast<float*>(to);
    __m128 rest = _mm256_castps256_ps128(__m256(vector));
    if ((count & 4) != 0) {
      _mm_storeu_ps(floats, rest);
      rest = _mm256_extractf128_ps(__m256(vector), 1);
    }
    if ((count & 2) != 0) {
      __builtin_memcpy(floats + (count & 4), &rest, 8);
      rest = _mm_movehl_ps(rest, rest);
    }
    if ((count & 1) != 0) __builtin_memcpy(floats + (count & 6), &rest, 4);
    return;
  }
#endif
  __builtin_memcpy(to, &vector, (count & (kLanes - 1)) * sizeof vector[0]);
#endif
}

/// A NaN in `x` comes through, here and in at_most.
PN_INLINE Floats at_least(Floats x, Floats low) {
#if defined(__AVX512F__)
  return _mm512_max_ps(low, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(low, x);
#else
  return low > x ? low : x;
#endif
}

PN_INLINE Floats at_most(Floats x, Floats high) {
#if defined(__AVX512F__)
  return _mm512_min_ps(high, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(high, x);
#else
  return high < x ? high : x;
#endif
}

PN_INLINE Floats clamp(Floats x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }

// NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself.
PN_INLINE Floats replace_nan(Floats x, Floats test, Floats replacement) { return test != test ? replacement : x; }
// NOLINTEND(misc-redundant-expression)

/// A NaN on either side wins.
PN_INLINE Floats maximum(Floats a, Floats b) { return replace_nan(at_least(a, b), b, b); }
PN_INLINE Floats minimum(Floats a, Floats b) { return replace_nan(at_most(a, b), b, b); }

PN_INLINE Floats magnitude(Floats x) { return Floats(Words(x) & 0x7fffffffU); }
PN_INLINE Floats with_sign_of(Floats size, Floats x) { return Floats(Words(size) | (Words(x) & 0x80000000U)); }
PN_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

PN_INLINE Floats round_even(Floats x) {
#if defined(__AVX512F__)
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  return magnitude(x) < 0x1p23F ? with_sign_of(magnitude(x) + 0x1p23F - 0x1p23F, x) : x;
#endif
}

PN_INLINE Floats round_down(Floats x) {
#if defined(__AVX512F__)
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_floor_ps(x);
#else
  const Floats nearest = round_even(x);
  return nearest > x ? nearest - 1 : nearest;
#endif
}

PN_INLINE Floats square_root(Floats x) {
  PN_UNROLL for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

/// Lanes of the first (`Half` 0) or second half of `a` and `b`, in turn.
template <int Half>
PN_INLINE Floats zip(Floats a, Floats b) {
  constexpr int k = Half * kLanes / 2;
#if defined(__AVX512F__)
  return __builtin_shufflevector(a, b, k, k + 16, k + 1, k + 17, k + 2, k + 18, k + 3, k + 19, k + 4, k + 20, k + 5,
                                 k + 21, k + 6, k + 22, k + 7, k + 23);
#elif defined(__AVX2__)
  return __builtin_shufflevector(a, b, k, k + 8, k + 1, k + 9, k + 2, k + 10, k + 3, k + 11);
#else
  return __builtin_shufflevector(a, b, k, k + 4, k + 1, k + 5);
#endif
}

PN_INLINE void transpose(Floats (&rows)[kLanes]) {
  PN_UNROLL for (int round = 0; (1 << round) < kLanes; ++round) {
    Floats zipped[kLanes];
    PN_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + kLanes / 2]);
      zipped[2 * i + 1] = zip<1>(rows[i], rows[i + kLanes / 2]);
    }
    PN_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

template <Fold How>
PN_INLINE Floats folded(Floats a, Floats b) {
  return How == Fold::Sum ? a + b : How == Fold::Max ? maximum(a, b) : minimum(a, b);
}

template <Fold How>
PN_INLINE Floats fold_identity() {
  return splat(How == Fold::Sum ? 0 : How == Fold::Max ? -kInfinity : kInfinity);
}

template <Fold How>
PN_INLINE float fold_lanes(Floats x) {
  PN_UNROLL for (int round = 0; (1 << round) < kLanes; ++round) x = folded<How>(zip<0>(x, x), zip<1>(x, x));
  return x[0];
}

}  // namespace
}  // namespace pn::cpu
