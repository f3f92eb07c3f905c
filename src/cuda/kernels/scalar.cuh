// The scalar functions of graph/expr.h, under the same names.
#pragma once

#include "kernels/storage.cuh"

template <class T>
inline constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;
template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(0);

template <class T>
PN_DEVICE T highest() {
  if constexpr (kIsFloat<T>) {
    return __uint_as_float(0x7f800000U);
  } else {
    return static_cast<T>(~0ULL >> (64 - 8 * sizeof(T) + kIsSigned<T>));
  }
}

template <class T>
PN_DEVICE T lowest() {
  return static_cast<T>(kIsFloat<T> ? -highest<T>() : kIsSigned<T> ? -highest<T>() - 1 : 0);
}

namespace fn {

template <class To, class From>
PN_DEVICE To cast(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    if (x != x) return 0;
    if (x <= static_cast<From>(lowest<To>())) return lowest<To>();
    if (x >= static_cast<From>(highest<To>())) return highest<To>();
  }
  return static_cast<To>(x);
}

// Integers wrap, so their arithmetic is done unsigned.
#define PN_ARITHMETIC(name, symbol)                                          \
  template <class T>                                                         \
  PN_DEVICE T name(T a, T b) {                                               \
    if constexpr (kIsFloat<T>) {                                             \
      return a symbol b;                                                     \
    } else {                                                                 \
      return static_cast<T>(static_cast<u64>(a) symbol static_cast<u64>(b)); \
    }                                                                        \
  }
PN_ARITHMETIC(add, +)
PN_ARITHMETIC(sub, -)
PN_ARITHMETIC(mul, *)

#define PN_LIBRARY_FUNCTION(name, library)                  \
  PN_DEVICE float name(float x) { return ::library##f(x); } \
  template <class T>                                        \
  PN_DEVICE T name(T x) {                                   \
    return cast<T>(::library(static_cast<double>(x)));      \
  }
// clang-format off
PN_LIBRARY_FUNCTION(floor, floor) PN_LIBRARY_FUNCTION(ceil, ceil)   PN_LIBRARY_FUNCTION(round, rint)
PN_LIBRARY_FUNCTION(sqrt, sqrt)   PN_LIBRARY_FUNCTION(exp, exp)     PN_LIBRARY_FUNCTION(log, log)
PN_LIBRARY_FUNCTION(sin, sin)     PN_LIBRARY_FUNCTION(cos, cos)     PN_LIBRARY_FUNCTION(tan, tan)
PN_LIBRARY_FUNCTION(asin, asin)   PN_LIBRARY_FUNCTION(acos, acos)   PN_LIBRARY_FUNCTION(atan, atan)
PN_LIBRARY_FUNCTION(sinh, sinh)   PN_LIBRARY_FUNCTION(cosh, cosh)   PN_LIBRARY_FUNCTION(tanh, tanh)
PN_LIBRARY_FUNCTION(asinh, asinh) PN_LIBRARY_FUNCTION(acosh, acosh) PN_LIBRARY_FUNCTION(atanh, atanh)
PN_LIBRARY_FUNCTION(erf, erf)     PN_LIBRARY_FUNCTION(log1p, log1p)

template <class T> PN_DEVICE T neg(T x) { return kIsFloat<T> ? static_cast<T>(-x) : sub(T{}, x); }
template <class T> PN_DEVICE T abs(T x) { return x <= T{} ? sub(T{}, x) : x; }
template <class T> PN_DEVICE T sign(T x) { return x > T{} ? static_cast<T>(1) : x < T{} ? static_cast<T>(-1) : x; }
template <class T> PN_DEVICE T min(T a, T b) { return a != a || a < b ? a : b; }
template <class T> PN_DEVICE T max(T a, T b) { return a != a || a > b ? a : b; }
PN_DEVICE float min(float a, float b) { return -max_or_nan(-a, -b); }
PN_DEVICE float max(float a, float b) { return max_or_nan(a, b); }

template <class T> PN_DEVICE T relu(T x) { return max(x, T{}); }
PN_DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }
PN_DEVICE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(x * -1.442695041F)); }
template <class T> PN_DEVICE T silu(T x) { return x * sigmoid(x); }
template <class T> PN_DEVICE T softplus(T x) { return relu(x) + log1p(exp(-abs(x))); }
template <class T> PN_DEVICE T gelu(T x) { return x * T(0.5) * (1 + erf(x * T(0.7071067811865476))); }
template <class T> PN_DEVICE T gelu_tanh(T x) { return x * sigmoid(x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x)); }
template <class T> PN_DEVICE T hard_swish(T x) { return x * min(relu(x * T(1.0 / 6) + T(0.5)), T(1)); }

template <class T> PN_DEVICE T invert(T x) { return static_cast<T>(~x); }
PN_DEVICE bool invert(bool x) { return !x; }
template <class T> PN_DEVICE bool is_nan(T x) { return x != x; }
template <class T> PN_DEVICE bool is_inf(T x) { return kIsFloat<T> && abs(x) == highest<T>(); }
template <class T> PN_DEVICE T bit_and(T a, T b) { return a & b; }
template <class T> PN_DEVICE T bit_or(T a, T b) { return a | b; }
template <class T> PN_DEVICE T bit_xor(T a, T b) { return a ^ b; }
template <class T> PN_DEVICE T shift_left(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : T{}; }
template <class T> PN_DEVICE T shift_right(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < T{} ? -1 : 0); }
template <class T> PN_DEVICE bool equal(T a, T b) { return a == b; }
template <class T> PN_DEVICE bool less(T a, T b) { return a < b; }
template <class T> PN_DEVICE bool less_equal(T a, T b) { return a <= b; }
template <class T> PN_DEVICE T select(bool condition, T a, T b) { return condition ? a : b; }
// clang-format on

template <class T>
PN_DEVICE T div(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == static_cast<T>(-1)) return neg(a);
  }
  return a / b;
}

template <class T>
PN_DEVICE T rem(T a, T b) {
  if constexpr (kSame<T, float>) {
    return fmodf(a, b);
  } else if constexpr (kSame<T, double>) {
    return fmod(a, b);
  } else {
    return b == 0 || (kIsSigned<T> && b == static_cast<T>(-1)) ? 0 : a % b;
  }
}

template <class T>
PN_DEVICE T mod(T a, T b) {
  const T left = rem(a, b);
  return left != 0 && (left < 0) != (b < 0) ? left + b : left;
}

template <class T>
PN_DEVICE T pow(T base, T exponent) {
  if constexpr (kSame<T, float>) {
    return exponent == 2 ? base * base : exponent == 3 ? base * base * base : powf(base, exponent);
  } else if constexpr (kSame<T, double>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < 0) return cast<T>(::pow(static_cast<double>(base), static_cast<double>(exponent)));
    T result = 1;
    for (; exponent > 0; exponent /= 2, base = mul(base, base)) {
      if (exponent % 2 != 0) result = mul(result, base);
    }
    return result;
  }
}

template <class Real, class T>
PN_DEVICE T quantize(Real x, Real scale, T zero) {
  if constexpr (kIsFloat<T>) {
    return x / scale + zero;  // FP8: the caller rounds.
  } else {
    return cast<T>(round(x / scale) + zero);
  }
}

template <class T, class Real>
PN_DEVICE Real dequantize(T q, Real scale, T zero) {
  return (static_cast<Real>(q) - static_cast<Real>(zero)) * scale;
}

/// dequantize(quantize(x)) for a T whose ends stand for `low` and `high`, in a third of the instructions. Correcting
/// the product by its remainder gives the quotient that a division would, so ties fall the same way.
template <class T>
PN_DEVICE float on_grid(float x, float scale, float inverse_scale, float low, float high) {
  if (kIsSigned<T> && x != x) x = fmaf(128, scale, low);  // A NaN is stored as 0.
  x = fminf(fmaxf(x, low), high);
  const float rough = x * inverse_scale;
  const float steps = fmaf(fmaf(-rough, scale, x), inverse_scale, rough);
  return (steps + 0x1.8p23F - 0x1.8p23F) * scale;
}

// Good to about half a unit of FP16, for results that are stored in 16 bits or fewer.
PN_DEVICE float rough_silu(float x) { return fmaf(0.5F * x, fast_tanh(0.5F * x), 0.5F * x); }
PN_DEVICE float rough_tanh(float x) { return fast_tanh(x); }
PN_DEVICE float rough_gelu_tanh(float x) {
  return fmaf(0.5F * x, fast_tanh(x * fmaf(0.0356774081F * x, x, 0.7978845608F)), 0.5F * x);
}
PN_DEVICE float rough_gelu(float x) {  // An odd quintic inside tanh follows erf to 3e-5.
  const float square = fminf(x * x, 50.0F);
  return fmaf(0.5F * x, fast_tanh(x * fmaf(fmaf(-3.51517e-4F, square, 3.70056e-2F), square, 0.797508F)), 0.5F * x);
}

}  // namespace fn

/// The nearest number that T holds, where a float stands for FP8.
template <class T>
PN_DEVICE T nearest_step(float steps) {
  if constexpr (kSame<T, float>) {
    return steps;
  } else {
    const float clamped = fminf(fmaxf(steps, lowest<T>()), highest<T>());
    // The addition rounds into the low bits, eight times as fast as a conversion.
    if constexpr (sizeof(T) <= 2) return static_cast<T>(__float_as_uint(clamped + 0x1.8p23F));
    return static_cast<T>(static_cast<int>(rintf(clamped)));
  }
}

/// Quantised storage: the stored number for a real one.
template <class T>
PN_DEVICE T to_quantized(float real, float inverse_scale, float zero_point) {
  return nearest_step<T>(fmaf(real, inverse_scale, zero_point));
}

struct Rounding {
  float inverse_scale, zero_point;
};

/// A word of four stored zeros. The sum leaves the zero point in the low bits without the slow conversion unit.
PN_DEVICE u32 stored_zeros(float zero_point) { return (__float_as_uint(zero_point + 0x1.8p23F) & 0xff) * 0x01010101U; }

template <class T, int kCount>
PN_DEVICE void store_quantized(T* to, Vec<float, kCount> values, Rounding rounding) {
#pragma unroll
  for (float& value : values.at) value = fmaf(value, rounding.inverse_scale, rounding.zero_point);
#ifdef PN_PACKS_BYTES
  if constexpr ((kSame<T, u8> || kSame<T, i8>)&&kCount >= 4) {
    Vec<u32, kCount / 4> words;
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) words.at[i] = pack_bytes<T>(values.at + 4 * i);
    *reinterpret_cast<Vec<u32, kCount / 4>*>(to) = words;
    return;
  }
#endif
  Vec<decltype(widen(*to)), kCount> steps;
#pragma unroll
  for (int i = 0; i < kCount; ++i) steps.at[i] = nearest_step<decltype(widen(*to))>(values.at[i]);
  store(to, steps);
}

/// The words that a store of these values would write.
template <class T, int kCount>
PN_DEVICE auto stored_words(const Vec<float, kCount>& values, Rounding rounding) {
  Vec<u32, kCount * sizeof(T) / 4> words;
  if constexpr (sizeof(T) == 1) {
    store_quantized(reinterpret_cast<T*>(&words), values, rounding);
  } else {
    store(reinterpret_cast<T*>(&words), values);
  }
  return words;
}

/// The number that a quantised store would write.
template <class T>
PN_DEVICE auto stored_step(float value, Rounding rounding) {
  T step;
  store_quantized(&step, Vec<float, 1>{{value}}, rounding);
  return widen(step);
}
