#include "cpu/steps/scalars.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace pn::cpu {
namespace {

template <class Use>
void with_integer(DType type, const Use& use) {
  // clang-format off
  switch (type) {
    case DType::I8: return use(int8_t{});
    case DType::I16: return use(int16_t{});
    case DType::I32: return use(int32_t{});
    case DType::U8: case DType::Bool: return use(uint8_t{});
    case DType::U16: return use(uint16_t{});
    case DType::U32: return use(uint32_t{});
    default: return use(int64_t{});
  }
  // clang-format on
}

int64_t wrapping_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1;
  for (uint64_t factor = base, rest = exponent; rest > 0; rest /= 2, factor *= factor)
    power *= rest % 2 == 1 ? factor : 1;
  return static_cast<int64_t>(power);
}

/// Gives a remainder that has the dividend's sign the divisor's sign.
template <class Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

}  // namespace

bool fits_int64(DType type) { return !is_float(type) && type != DType::U64; }

void load_integers(DType type, const std::byte* from, int64_t stride, int64_t count, int64_t* to) {
  with_integer(type, [&]<class Integer>(Integer) {
    const auto* numbers = reinterpret_cast<const Integer*>(from);
    if (stride == 0) return void(std::fill_n(to, count, *numbers));
    if (stride == 1) return void(std::copy_n(numbers, count, to));
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): these bytes are numbers.
    for (int64_t i = 0; i < count; ++i) to[i] = numbers[i * stride];
  });
}

void store_integers(DType type, const int64_t* from, int64_t count, std::byte* to, int64_t stride) {
  with_integer(type, [&]<class Integer>(Integer) {
    for (int64_t i = 0; i < count; ++i) reinterpret_cast<Integer*>(to)[i * stride] = static_cast<Integer>(from[i]);
  });
}

void reals_to_integers(DType type, const float* from, int64_t count, int64_t* to) {
  with_integer(type, [&]<class Integer>(Integer) {
    constexpr auto kLowest = int64_t{std::numeric_limits<Integer>::min()};
    constexpr auto kHighest = int64_t{std::numeric_limits<Integer>::max()};
    for (int64_t i = 0; i < count; ++i) {
      const float x = from[i];
      to[i] = std::isnan(x) ? 0 : x <= float(kLowest) ? kLowest : x >= float(kHighest) ? kHighest : int64_t(x);
    }
  });
}

#define PN_SCALAR(Name, result)                         \
  case Fn::Name:                                        \
    for (int64_t i = 0; i < count; ++i) {               \
      [[maybe_unused]] const auto a = as[i], b = bs[i]; \
      out[i] = (result);                                \
    }                                                   \
    break

bool apply_to_integers(Fn function, DType type, int64_t* out, const int64_t* as, const int64_t* bs, const int64_t* cs,
                       int64_t count) {
  const int64_t bits = int64_t{8} * size_of(type);
  switch (function) {
    PN_SCALAR(Cast, type == DType::Bool ? a != 0 : a);
    PN_SCALAR(Neg, -uint64_t(a));
    PN_SCALAR(Abs, a < 0 ? -uint64_t(a) : a);
    PN_SCALAR(Sign, (a > 0) - (a < 0));
    PN_SCALAR(Relu, std::max<int64_t>(a, 0));
    PN_SCALAR(Not, type == DType::Bool ? a ^ 1 : ~a);
    PN_SCALAR(Add, uint64_t(a) + b);
    PN_SCALAR(Sub, uint64_t(a) - b);
    PN_SCALAR(Mul, (uint64_t(a) * b));
    PN_SCALAR(Div, b == 0 ? 0 : b == -1 ? -uint64_t(a) : a / b);
    PN_SCALAR(Mod, b == 0 || b == -1 ? 0 : floored(a % b, b));
    PN_SCALAR(Rem, b == 0 || b == -1 ? 0 : a % b);
    PN_SCALAR(Pow, wrapping_power(a, b));
    PN_SCALAR(Min, std::min(a, b));
    PN_SCALAR(Max, std::max(a, b));
    PN_SCALAR(And, (a & b));
    PN_SCALAR(Or, a | b);
    PN_SCALAR(Xor, a ^ b);
    PN_SCALAR(ShiftLeft, b < 0 || b >= bits ? 0 : uint64_t(a) << b);
    PN_SCALAR(ShiftRight, a >> (b < 0 || b >= bits ? 63 : b));
    PN_SCALAR(Equal, a == b);
    PN_SCALAR(Less, a < b);
    PN_SCALAR(LessEqual, a <= b);
    PN_SCALAR(Select, a != 0 ? b : cs[i]);
    default:
      return false;
  }
  with_integer(type, [&]<class Integer>(Integer) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): these bytes are numbers.
    for (int64_t i = 0; i < count && sizeof(Integer) < 8; ++i) out[i] = static_cast<Integer>(out[i]);
  });
  return true;
}

bool apply_to_reals(Fn function, float* out, const float* as, const float* bs, int64_t count) {
  switch (function) {
    PN_SCALAR(Sign, a > 0 ? 1 : a < 0 ? -1 : a);
    PN_SCALAR(Sin, std::sin(a));
    PN_SCALAR(Cos, std::cos(a));
    PN_SCALAR(Tan, std::tan(a));
    PN_SCALAR(Asin, std::asin(a));
    PN_SCALAR(Acos, std::acos(a));
    PN_SCALAR(Atan, std::atan(a));
    PN_SCALAR(Sinh, std::sinh(a));
    PN_SCALAR(Cosh, std::cosh(a));
    PN_SCALAR(Asinh, std::asinh(a));
    PN_SCALAR(Acosh, std::acosh(a));
    PN_SCALAR(Atanh, std::atanh(a));
    PN_SCALAR(IsInf, std::isinf(a));
    PN_SCALAR(Mod, floored(std::fmod(a, b), b));
    PN_SCALAR(Rem, std::fmod(a, b));
    PN_SCALAR(Pow, std::pow(a, b));
    default:
      return false;
  }
  return true;
}

#undef PN_SCALAR

}  // namespace pn::cpu
