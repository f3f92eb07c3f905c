// Conversions between float and the narrower float types, rounding to nearest even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace pn {

inline float half_to_float(uint16_t half) {
  const uint32_t magnitude = (half & 0x7fffU) << 13;
  const uint32_t bits = magnitude >= 0x0f800000U ? magnitude | 0x7f800000U
                                                 : std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>(bits | (half & 0x8000U) << 16);
}

inline uint16_t float_to_half(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  if (bits >= 0x47800000U) return sign | (bits > 0x7f800000U ? 0x7e00U : 0x7c00U);
  // Adding 0.5 lets the processor round a subnormal into the low bits.
  if (bits < 0x38800000U) return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F) - 0x3f000000U);
  return sign | (bits - 0x38000000U + 0xfffU + (bits >> 13 & 1U)) >> 13;
}

inline float bfloat_to_float(uint16_t bfloat) { return std::bit_cast<float>(uint32_t{bfloat} << 16); }

inline uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? bits >> 16 | 0x40U : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

/// E4M3 has 3 mantissa bits and no infinity; E5M2 has 2.
inline float fp8_to_float(uint8_t code, int mantissa_bits) {
  if (mantissa_bits == 2) return half_to_float(code << 8);
  if ((code & 0x7f) == 0x7f) return NAN;
  return half_to_float((code & 0x80) << 8 | (code & 0x7f) << 7) * 256.0F;
}

/// Saturates at the largest finite value.
inline uint8_t float_to_fp8(float value, int mantissa_bits) {
  const int sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return sign | 0x7f;
  const int lowest_exponent = mantissa_bits == 3 ? -6 : -14;
  const float magnitude = std::fmin(std::fabs(value), mantissa_bits == 3 ? 448.0F : 57344.0F);
  const int exponent = std::ilogb(std::fmax(magnitude, std::ldexp(1.0F, lowest_exponent)));
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
  return sign | (((exponent - lowest_exponent) << mantissa_bits) + steps);
}

}  // namespace pn
