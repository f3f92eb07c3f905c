// Loads and stores of real numbers in each storage type.
#pragma once

#include "cpu/kernels/vector.h"

namespace pn::cpu {
namespace {

PN_INLINE constexpr int64_t width_of(Storage storage) {
  return storage == Storage::F32 ? 4 : storage == Storage::BF16 || storage == Storage::F16 ? 2 : 1;
}

PN_INLINE std::byte* address(const Matrix& matrix, int64_t row, int64_t column = 0) {
  return static_cast<std::byte*>(matrix.data) +
         (row * matrix.row_stride + column * matrix.column_stride) * width_of(matrix.encoding.storage);
}

PN_INLINE Words widened(Shorts x) {
#if defined(__AVX512F__)
  return Words(_mm512_cvtepu16_epi32(__m256i(x)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepu16_epi32(__m128i(x)));
#else
  return __builtin_convertvector(x, Words);
#endif
}

PN_INLINE Ints widened(Bytes x) {
#if defined(__AVX512F__)
  return Ints(_mm512_cvtepu8_epi32(__m128i(x)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(__builtin_bit_cast(int64_t, x))));
#else
  return __builtin_convertvector(x, Ints);
#endif
}

/// Rounds to the nearest even, and leaves the result in the upper half of each word.
PN_INLINE Words bfloat_bits(Floats x) {
  const Words rounded = Words(x) + 0x7fffU + (Words(x) >> 16 & 1U);
  return Words(replace_nan(Floats(rounded), x, splat(__builtin_nanf(""))));
}

PN_INLINE Shorts to_bfloats(Floats x) {
#if defined(__AVX512BF16__)
  return Shorts(_mm512_cvtneps_pbh(x));
#elif defined(__AVX512F__)
  return Shorts(_mm512_cvtepi32_epi16(__m512i(bfloat_bits(x) >> 16)));
#else
  return __builtin_convertvector(bfloat_bits(x) >> 16, Shorts);
#endif
}

PN_INLINE Floats from_halves(Shorts x) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(__m256i(x));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__m128i(x));
#else
  const Words size = (widened(x) & 0x7fffU) << 13;
  const Words bits = size >= 0x0f800000U ? size | 0x7f800000U : Words(Floats(size) * 0x1p112F);
  return with_sign_of(Floats(bits), Floats(widened(x) << 16));
#endif
}

PN_INLINE Shorts to_halves(Floats x) {
#if defined(__AVX512F__)
  return Shorts(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return Shorts(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  const auto bits = Words(magnitude(x));
  const Words normal = (bits - 0x38000000U + 0xfffU + (bits >> 13 & 1U)) >> 13;
  const Words finite = bits < 0x38800000U ? Words(magnitude(x) + 0.5F) - 0x3f000000U : normal;
  const Words special = bits > 0x7f800000U ? Words{} + 0x7e00U : Words{} + 0x7c00U;
  return __builtin_convertvector((bits >= 0x47800000U ? special : finite) | (Words(x) >> 16 & 0x8000U), Shorts);
#endif
}

/// An Encoding in registers. Signed bytes are handled as unsigned ones, 128 higher.
template <Storage Type>
class Codec {
 public:
  static constexpr int64_t kWidth = width_of(Type);

  PN_INLINE explicit Codec(const Encoding& encoding)
      : scale_(encoding.scale),
        inverse_(kWidth == 1 ? 1 / encoding.scale : 1),
        zero_(encoding.zero + (Type == Storage::I8 ? 128 : 0)) {}

  PN_INLINE Floats read(const void* from, int64_t count = kLanes) const {
    if constexpr (Type == Storage::F32) return load(from, count);
    if constexpr (Type == Storage::BF16) return Floats(widened(load<Shorts>(from, count)) << 16);
    if constexpr (Type == Storage::F16) return from_halves(load<Shorts>(from, count));
    return (to_floats(widened(load<Bytes>(from, count) ^ kFlip)) - zero_) * scale_;
  }

  PN_INLINE void write(void* to, Floats x, int64_t count = kLanes) const {
    if constexpr (Type == Storage::F32) return store(to, x, count);
    if constexpr (Type == Storage::BF16) return store(to, to_bfloats(x), count);
    if constexpr (Type == Storage::F16) return store(to, to_halves(x), count);
    // Adding 1.5 * 2^23 rounds to an integer in the low bits. Ties must go to even before the zero point is added.
    const Floats steps = clamp(x * inverse_, -zero_, 255 - zero_) + 0x1.8p23F;
    const Ints codes = Ints(steps) + static_cast<int32_t>(zero_);
#if defined(__AVX512F__)
    store(to, Bytes(_mm512_cvtepi32_epi8(__m512i(codes))) ^ kFlip, count);
#elif defined(__AVX2__)
    const __m256i low_bytes = _mm256_shuffle_epi8(__m256i(codes), _mm256_set1_epi32(0x0c080400));
    const __m128i joined =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(low_bytes), _mm256_extracti128_si256(low_bytes, 1));
    store(to, __builtin_bit_cast(Bytes, _mm_cvtsi128_si64(joined)) ^ kFlip, count);
#else
    store(to, __builtin_convertvector(codes, Bytes) ^ kFlip, count);
#endif
  }

 private:
  static constexpr uint8_t kFlip = Type == Storage::I8 ? 0x80 : 0;
  float scale_, inverse_, zero_;
};

template <class Use>
PN_INLINE void with_codec(const Encoding& encoding, const Use& use) {
  switch (encoding.storage) {
    case Storage::F32:
      return use(Codec<Storage::F32>(encoding));
    case Storage::BF16:
      return use(Codec<Storage::BF16>(encoding));
    case Storage::F16:
      return use(Codec<Storage::F16>(encoding));
    case Storage::U8:
      return use(Codec<Storage::U8>(encoding));
    case Storage::I8:
      return use(Codec<Storage::I8>(encoding));
  }
}

/// Calls visit(first, count) for each vector of a line. The count of a whole vector is known to the compiler.
template <class Visit>
PN_INLINE void for_vectors(int64_t length, const Visit& visit) {
  int64_t first = 0;
  for (; first + kLanes <= length; first += kLanes) visit(first, kLanes);
  if (first < length) visit(first, (length - first) & (kLanes - 1));
}

#define PN_LAMBDA __attribute__((always_inline))

}  // namespace
}  // namespace pn::cpu
