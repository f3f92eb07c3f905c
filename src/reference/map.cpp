// Runs an Expr one instruction at a time over blocks of elements. Floats are held in FP64 and rounded to FP32 after
// each instruction, which gives every function its correctly rounded result.
#include <numbers>

#include "base/parallel.h"
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

constexpr int64_t kBlockLength = 2048;

/// Gives `use` the scalar function, as a lambda of (a, b) that a loop can inline.
template <class Use>
void with_real_function(Fn function, const Use& use) {
#define PN_CASE(Name, result) \
  case Fn::Name:              \
    return use([](double a, [[maybe_unused]] double b) -> double { return (result); })
  switch (function) {
    PN_CASE(Neg, -a);
    PN_CASE(Abs, std::fabs(a));
    PN_CASE(Sign, a > 0 ? 1 : a < 0 ? -1 : a);
    PN_CASE(Floor, std::floor(a));
    PN_CASE(Ceil, std::ceil(a));
    PN_CASE(Round, std::nearbyint(a));
    PN_CASE(Sqrt, std::sqrt(a));
    PN_CASE(Exp, std::exp(a));
    PN_CASE(Log, std::log(a));
    PN_CASE(Erf, std::erf(a));
    PN_CASE(Sin, std::sin(a));
    PN_CASE(Cos, std::cos(a));
    PN_CASE(Tan, std::tan(a));
    PN_CASE(Asin, std::asin(a));
    PN_CASE(Acos, std::acos(a));
    PN_CASE(Atan, std::atan(a));
    PN_CASE(Sinh, std::sinh(a));
    PN_CASE(Cosh, std::cosh(a));
    PN_CASE(Tanh, std::tanh(a));
    PN_CASE(Asinh, std::asinh(a));
    PN_CASE(Acosh, std::acosh(a));
    PN_CASE(Atanh, std::atanh(a));
    PN_CASE(Relu, a < 0 ? 0 : a);
    PN_CASE(Sigmoid, 1 / (1 + std::exp(-a)));
    PN_CASE(Silu, a / (1 + std::exp(-a)));
    PN_CASE(Softplus, std::max(a, 0.0) + std::log1p(std::exp(-std::fabs(a))));
    PN_CASE(Gelu, a / 2 * std::erfc(-a / std::numbers::sqrt2));
    PN_CASE(GeluTanh, a / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))));
    PN_CASE(HardSwish, a * std::clamp(a / 6 + 0.5, 0.0, 1.0));
    PN_CASE(IsNan, std::isnan(a));
    PN_CASE(IsInf, std::isinf(a));
    PN_CASE(Add, a + b);
    PN_CASE(Sub, a - b);
    PN_CASE(Mul, a * b);
    PN_CASE(Div, a / b);
    PN_CASE(Mod, std::fmod(a, b) != 0 && (a < 0) != (b < 0) ? std::fmod(a, b) + b : std::fmod(a, b));
    PN_CASE(Rem, std::fmod(a, b));
    PN_CASE(Pow, std::pow(a, b));
    PN_CASE(Min, combined(op::Combine::Min, a, b));
    PN_CASE(Max, combined(op::Combine::Max, a, b));
    PN_CASE(Equal, a == b);
    PN_CASE(Less, a < b);
    PN_CASE(LessEqual, a <= b);
    default:
      fail("The function {} does not apply to floats.", name_of(function));
  }
#undef PN_CASE
}

uint64_t integer_power(__int128 base, __int128 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  auto factor = static_cast<uint64_t>(base);
  uint64_t power = 1;
  for (auto rest = static_cast<uint64_t>(exponent); rest > 0; rest /= 2, factor *= factor) {
    if (rest % 2 == 1) power *= factor;
  }
  return power;
}

/// Exact in 128 bits, or right in the low 64. Nothing for a function of reals, such as Sqrt.
std::optional<__int128> integer_function(Fn function, DType type, __int128 a, __int128 b) {
  const bool shifts_out = b < 0 || b >= 8 * size_of(type);
  // clang-format off
  switch (function) {
    case Fn::Neg: return -a;
    case Fn::Abs: return a < 0 ? -a : a;
    case Fn::Sign: return (a > 0) - (a < 0);
    case Fn::Floor: case Fn::Ceil: case Fn::Round: return a;
    case Fn::Relu: return a < 0 ? 0 : a;
    case Fn::Not: return type == DType::Bool ? a ^ 1 : ~a;
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case Fn::Div: return b == 0 ? 0 : a / b;
    case Fn::Mod: return b == 0 ? 0 : (a % b + b) % b;
    case Fn::Rem: return b == 0 ? 0 : a % b;
    case Fn::Pow: return integer_power(a, b);
    case Fn::Min: return std::min(a, b);
    case Fn::Max: return std::max(a, b);
    case Fn::And: return a & b;
    case Fn::Or: return a | b;
    case Fn::Xor: return a ^ b;
    case Fn::ShiftLeft: return shifts_out ? 0 : static_cast<uint64_t>(a) << b;
    case Fn::ShiftRight: return a >> (shifts_out ? 64 : b);
    case Fn::Equal: return a == b;
    case Fn::Less: return a < b;
    case Fn::LessEqual: return a <= b;
    default: return std::nullopt;
  }
  // clang-format on
}

/// Holds each instruction's results for one block: in FP64 for any float type, else in the instruction's own type.
class Block {
 public:
  Block(const Expr& expr, const Tensors& inputs, const Shape& shape, int64_t first, int64_t count)
      : expr_(expr), inputs_(inputs), shape_(shape), first_(first), count_(count) {}

  const Tensor& run() {
    for (const Instruction& step : expr_.code) {
      const DType held = is_float(step.type) ? DType::F64 : step.type;
      Tensor result = execute(step, held).converted(held);
      if (is_float(step.type) && step.type != DType::F64) {
        for (double& value : result.as<double>()) value = static_cast<float>(value);
      }
      results_.push_back(std::move(result));
    }
    return results_.back();
  }

 private:
  /// Always in new storage.
  Tensor execute(const Instruction& step, DType held) {
    Tensor result(held, {count_});
    const auto operand = [&](int i) -> const Tensor& { return results_[step.operands[i]]; };
    const auto fill = [&](const auto& element) {
      for (int64_t i = 0; i < count_; ++i) store(result, i, element(i));
    };
    const auto fill_numbers = [&](const auto& element) {
      with_number(held, [&](auto zero) { fill([&](int64_t i) { return element(zero, i); }); });
    };
    switch (step.function) {
      case Fn::Input: {
        const Tensor& input = inputs_[step.integer];
        Walk walk(shape_, broadcast_strides(input.shape(), shape_.size()), 0, first_);
        const bool whole = input.shape() == shape_;
        fill_numbers(
            [&]<class Number>(Number, int64_t i) { return load<Number>(input, whole ? first_ + i : walk.next()); });
        return result;
      }
      case Fn::Constant:
        is_float(held) ? fill([&](int64_t) { return step.real; }) : fill([&](int64_t) { return step.integer; });
        return result;
      case Fn::Cast:
        return Tensor::from_bytes(step.type, {count_}, operand(0).converted(step.type).bytes());
      case Fn::Select:
        fill_numbers(
            [&]<class Number>(Number, int64_t i) { return load<Number>(operand(operand(0).integer(i) ? 1 : 2), i); });
        return result;
      case Fn::Quantize:
        fill([&](int64_t i) {
          const double steps = static_cast<float>(load<double>(operand(0), i) / load<double>(operand(1), i));
          return (is_float(held) ? steps : std::nearbyint(steps)) + load<double>(operand(2), i);
        });
        return result.converted(step.type);
      case Fn::Dequantize:
        fill([&](int64_t i) {
          return (load<double>(operand(0), i) - load<double>(operand(2), i)) * load<double>(operand(1), i);
        });
        return result;
      default:
        return arithmetic(step.function, operand(0), operand(arity_of(step.function) - 1), result);
    }
  }

  Tensor arithmetic(Fn function, const Tensor& a, const Tensor& b, Tensor& integers) const {
    if (!is_float(a.type()) && integer_function(function, a.type(), 0, 0)) {
      const auto wide = [](const Tensor& tensor, int64_t i) -> __int128 {
        return tensor.type() == DType::U64 ? __int128{load<uint64_t>(tensor, i)} : tensor.integer(i);
      };
      for (int64_t i = 0; i < count_; ++i) {
        store(integers, i,
              static_cast<int64_t>(integer_function(function, a.type(), wide(a, i), wide(b, i)).value_or(0)));
      }
      return integers;
    }
    const Tensor left = a.converted(DType::F64);
    const Tensor right = b.converted(DType::F64);
    Tensor reals(DType::F64, {count_});
    with_real_function(function, [&](const auto& apply) {
      std::ranges::transform(left.as<double>(), right.as<double>(), reals.as<double>().begin(), apply);
    });
    return reals;
  }

  const Expr& expr_;
  const Tensors& inputs_;
  const Shape& shape_;
  int64_t first_, count_;
  Tensors results_;
};

}  // namespace

Tensor compute(const op::Map& map, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  parallel_for(ceil_div(result.count(), kBlockLength), [&](int64_t number) {
    const int64_t first = number * kBlockLength;
    Block block(map.expr, in, out.shape, first, std::min(kBlockLength, result.count() - first));
    const Tensor& values = block.run();
    with_number(out.type, [&]<class Number>(Number) {
      for (int64_t i = 0; i < values.count(); ++i) store(result, first + i, load<Number>(values, i));
    });
  });
  return result;
}

}  // namespace pn::reference
