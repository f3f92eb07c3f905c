// Transcendental functions and activations, from minimax polynomials. A `Rough` one errs by about 1e-4, which
// disappears when the result is stored in 8 or 16 bits; the others are within a few units of FP32's last place.
#pragma once

#include "cpu/kernels/vector.h"

namespace pn::cpu {
namespace {

constexpr float kLog2E = 1.44269504F;

template <class... Rest>
PN_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = sum * x + rest), ...);
  return sum;
}

/// 2^x for x in [0, 1].
template <bool Rough>
PN_INLINE Floats exp2_fraction(Floats x) {
  if (Rough) return polynomial(x, 0.0770670813F, 0.227644947F, 0.695116797F, 1.0F);
  return polynomial(x, 0.0018671307F, 0.00901702896F, 0.0557999141F, 0.24016445F, 0.693151312F, 1.0F);
}

/// x * 2^whole, for a whole number in [-250, 250].
PN_INLINE Floats times_power_of_two(Floats x, Floats whole) {
#if defined(__AVX512F__)
  return _mm512_scalef_ps(x, whole);
#else
  const Ints exponent = __builtin_convertvector(whole, Ints);
  const Ints half = exponent >> 1;
  return x * Floats((half + 127) << 23) * Floats((exponent - half + 127) << 23);
#endif
}

template <bool Rough = false>
PN_INLINE Floats exp2(Floats x) {
#if defined(__AVX512F__)
  return _mm512_scalef_ps(exp2_fraction<Rough>(_mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)), x);
#else
  x = clamp(x, -127, 128);  // These exponents give the bits of zero and of infinity.
  const Floats whole = round_down(x);
  return exp2_fraction<Rough>(x - whole) * Floats((__builtin_convertvector(whole, Ints) + 127) << 23);
#endif
}

/// Keeps its accuracy for large arguments, by taking ln 2 in two parts.
PN_INLINE Floats exp(Floats x) {
  x = clamp(x, -110, 90);
  const Floats whole = round_down(x * kLog2E);
  const Floats rest = x - whole * 0.693359375F + whole * 2.12194440e-4F;
  return times_power_of_two(exp2_fraction<false>(rest * kLog2E), whole);
}

/// log((1 + s) / (1 - s)), for |s| <= 1/3.
PN_INLINE Floats log_of_ratio(Floats s) {
  return s * polynomial(s * s, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
}

PN_INLINE Floats log(Floats x) {
  const Ints is_tiny = x < 0x1p-126F;
  const auto bits = Words(is_tiny ? x * 0x1p24F : x);
  const Ints exponent = Ints(bits - 0x3f3504f3U) >> 23;  // Leaves a fraction between the roots of 1/2 and of 2.
  const auto fraction = Floats(bits - (Words(exponent) << 23));
  const Floats result =
      to_floats(exponent - (is_tiny & 24)) * 0.693147181F + log_of_ratio((fraction - 1) / (fraction + 1));
  const Floats special = x == 0 ? splat(-kInfinity) : x < 0 ? splat(__builtin_nanf("")) : x;
  return (x > 0) & (x < kInfinity) ? result : special;
}

PN_INLINE Floats softplus(Floats x) {
  const Floats power = exp(-magnitude(x));
  return at_least(x, Floats{}) + log_of_ratio(power / (power + 2));
}

template <bool Rough>
PN_INLINE Floats quotient(Floats a, Floats b) {
#if defined(__AVX512F__)
  if (Rough) return a * Floats(_mm512_rcp14_ps(b));
#endif
  return a / b;
}

/// The share of a standard normal distribution above x >= 0.
template <bool Rough>
PN_INLINE Floats normal_tail(Floats x) {
  const Floats near = at_most(x, splat(6));
  const Floats power = Rough ? polynomial(near, 0.00447522424F, -0.04715063F, -0.463031168F, -1.15030397F, -1.0F)
                             : polynomial(near, 6.49754192e-06F, -3.59448353e-05F, -0.000482743013F, 0.00748847474F,
                                          -0.0527677834F, -0.459128079F, -1.15111303F, -1.0F);
  return x > 6 ? Floats{} : exp2<Rough>(power);
}

PN_INLINE Floats erf(Floats x) {
  const Floats series = x * polynomial(x * x, 0.00522397763F, -0.0268661706F, 0.112837917F, -0.376126389F, 1.12837917F);
  return magnitude(x) < 0.35F ? series : with_sign_of(1 - 2 * normal_tail<false>(magnitude(x) * 1.41421356F), x);
}

PN_INLINE Floats tanh(Floats x) {
  const Floats series = x * polynomial(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  return magnitude(x) < 0.3F ? series : with_sign_of(1 - 2 / (exp2(magnitude(x) * (2 * kLog2E)) + 1), x);
}

/// For |x| up to kMostAngle: pi is taken in three parts, whose products with so few half turns are exact.
constexpr float kMostAngle = 8192;
template <bool Cosine>
PN_INLINE Floats sine(Floats x) {
  const Floats whole = round_even(x * 0.318309886F + (Cosine ? 0.5F : -0.0F));
  const Floats turns = Cosine ? whole - 0.5F : whole;
  const Floats rest = x - turns * 3.140625F - turns * 9.67502593994140625e-4F - turns * 1.509957990978376e-7F;
  const Floats result = rest * polynomial(rest * rest, 1.0F / 6227020800.0F, -1.0F / 39916800, 1.0F / 362880,
                                          -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  return Floats(Words(result) ^ (Words(__builtin_convertvector(whole, Ints)) << 31));
}

template <bool Cosine>
void sines(float* out, const float* in, const float* /*unused*/, const float* /*unused*/, int64_t count) {
  Floats largest{};
  for (int64_t i = 0; i < count; i += kLanes)
    largest = at_least(largest, replace_nan(magnitude(load(in + i)), load(in + i), Floats{}));
  const bool all_near = fold_lanes<Fold::Max>(largest) <= kMostAngle;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = load(in + i);
    store(out + i, sine<Cosine>(x));
    for (int lane = 0; !all_near && lane < kLanes; ++lane) {
      const float far = x[lane];
      if (__builtin_fabsf(far) > kMostAngle) out[i + lane] = Cosine ? __builtin_cosf(far) : __builtin_sinf(far);
    }
  }
}

template <Activation Kind, bool Rough = false>
PN_INLINE Floats activate(Floats x, float low = 0, float high = 0) {
  if (Kind == Activation::Clamp) return clamp(x, low, high);
  if (Kind == Activation::Leaky) return x < 0 ? x * low : x;
  if (Kind == Activation::Sigmoid) return quotient<Rough>(splat(1), 1 + exp2<Rough>(x * -kLog2E));
  if (Kind == Activation::Silu) return quotient<Rough>(x, 1 + exp2<Rough>(x * -kLog2E));
  if (Kind == Activation::Gelu) {
    const Floats tail = normal_tail<Rough>(magnitude(x));
    return x * (x < 0 ? tail : 1 - tail);
  }
  if (Kind == Activation::GeluTanh) {
    constexpr float kSlope = -2 * 0.797884561F * kLog2E;
    return quotient<Rough>(x, 1 + exp2<Rough>(x * (x * x * (kSlope * 0.044715F) + kSlope)));
  }
  if (Kind == Activation::HardSwish) return x * clamp(x * (1.0F / 6) + 0.5F, 0, 1);
  return x;
}

}  // namespace
}  // namespace pn::cpu
