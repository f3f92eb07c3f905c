#include "onnx/lowering/formula.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace pn::importer {
namespace {

using Fit = Formula::Fit;

/// What cannot be proved of a float is tried at every value of its symbols, if they have no more than this many.
constexpr int64_t kMaxTriedValues = 1 << 19;

Size magnitude(const Size& size) { return greatest(size, -size); }

std::optional<Size> truncated_quotient(const Size& a, const Size& b) {
  if (b.high() < 0) return truncated_quotient(-a, -b);
  if (!surely_at_most(0, b)) return std::nullopt;
  return greatest(a, 0) / b - greatest(-a, 0) / b;
}

std::optional<Size> whole_result(Fn function, DType type, const Size& a, const Size& b, const Size& c) {
  const auto logical = [&](const Size& result) { return type == DType::Bool ? std::optional(result) : std::nullopt; };
  switch (function) {
    case Fn::Neg:
      return -a;
    case Fn::Abs:
      return magnitude(a);
    case Fn::Sign:
      return clamped(a, -1, 1);
    case Fn::Relu:
      return greatest(a, 0);
    case Fn::Add:
      return a + b;
    case Fn::Sub:
      return a - b;
    case Fn::Mul:
      return a * b;
    case Fn::Div:
      return truncated_quotient(a, b);
    case Fn::Mod:
      return b == 0 ? b : a % b;
    case Fn::Rem: {
      const std::optional<Size> quotient = b == 0 ? std::nullopt : truncated_quotient(a, b);
      return quotient ? std::optional(a - *quotient * b) : std::nullopt;
    }
    case Fn::Pow:
      return b == 2 ? std::optional(a * a) : std::nullopt;
    case Fn::Min:
      return least(a, b);
    case Fn::Max:
      return greatest(a, b);
    case Fn::Not:
      return type == DType::Bool ? std::optional(1 - a) : std::nullopt;
    case Fn::And:
      return logical(least(a, b));
    case Fn::Or:
      return logical(greatest(a, b));
    case Fn::Xor:
      return logical(magnitude(a - b));
    case Fn::Equal:
      return 1 - greatest(is_less(a, b), is_less(b, a));
    case Fn::Less:
      return is_less(a, b);
    case Fn::LessEqual:
      return 1 - is_less(b, a);
    case Fn::Select:
      return a == 1 ? b : a == 0 ? c : c + a * (b - c);
    default:
      return std::nullopt;
  }
}

Formula fraction(const Size& numerator, const Size& denominator) {
  if (const std::optional<Size> whole = numerator.divided_exactly(denominator)) return {*whole};
  const int64_t common = std::max<int64_t>(std::gcd(numerator.factor(), denominator.factor()), 1);
  return {numerator / common, denominator / common};
}

/// What the function would give if floats did not round.
std::optional<Formula> ideal_result(Fn function, const Formula& a, const Formula& b) {
  const Size& top = a.numerator;
  const Size& bottom = a.denominator;
  switch (function) {
    case Fn::Floor:
      return Formula{top / bottom};
    case Fn::Ceil:
      return Formula{ceil_div(top, bottom)};
    case Fn::Round:
      return Formula{(top * 2 + bottom) / (bottom * 2)};
    case Fn::Mul:
      return fraction(top * b.numerator, bottom * b.denominator);
    case Fn::Div:
      if (b.numerator == 0 || !surely_at_most(0, b.numerator)) return std::nullopt;
      return fraction(top * b.denominator, bottom * b.numerator);
    case Fn::Pow:
      return std::nullopt;
    default:
      break;
  }
  const std::optional<Size> scaled = whole_result(function, DType::I64, top * b.denominator, b.numerator * bottom, 0);
  if (!scaled) return std::nullopt;
  const bool is_unscaled = function == Fn::Sign || (function >= Fn::Equal && function <= Fn::LessEqual);
  return is_unscaled ? Formula{*scaled} : fraction(*scaled, bottom * b.denominator);
}

/// NaN for a function that is not followed.
double real_result(Fn function, double a, double b) {
  switch (function) {
    case Fn::Floor:
      return std::floor(a);
    case Fn::Ceil:
      return std::ceil(a);
    case Fn::Round:
      return std::nearbyint(a);
    case Fn::Neg:
      return -a;
    case Fn::Add:
      return a + b;
    case Fn::Sub:
      return a - b;
    case Fn::Mul:
      return a * b;
    case Fn::Div:
      return a / b;
    case Fn::Min:
      return std::min(a, b);
    case Fn::Max:
      return std::max(a, b);
    case Fn::Equal:
      return a == b ? 1 : 0;
    case Fn::Less:
      return a < b ? 1 : 0;
    case Fn::LessEqual:
      return a <= b ? 1 : 0;
    default:
      return NAN;
  }
}

double rounded_to(DType type, double value) { return type == DType::F32 ? static_cast<float>(value) : value; }

/// How near a float of `type` comes to the fraction.
Fit fit_in(DType type, const Formula& exact) {
  const int64_t limit = int64_t{1} << (type == DType::F32 ? 24 : 53);
  if (exact.numerator.low() <= -limit || exact.numerator.high() >= limit) return Fit::Close;
  const bool is_binary = exact.denominator.is_number() && std::has_single_bit(uint64_t(exact.denominator.number()));
  return is_binary ? Fit::Exact : Fit::Nearest;
}

std::vector<Symbol> symbols_read_for(std::span<const Formula> operands) {
  std::vector<Symbol> all;
  for (const Formula& operand : operands) {
    for (const auto* list : {&operand.numerator.symbols(), &operand.denominator.symbols(), &operand.symbols_read}) {
      for (const Symbol& symbol : *list) {
        if (std::ranges::count(all, symbol) == 0) all.push_back(symbol);
      }
    }
  }
  return all;
}

/// Whether the model computes the numerator at every value of the symbols.
bool always_computes_numerator(const Formula& formula) {
  std::vector<int64_t> values;
  double combinations = 1;
  for (const Symbol& symbol : formula.symbols_read) {
    values.resize(std::max<size_t>(values.size(), symbol.index + 1));
    values[symbol.index] = symbol.low;
    combinations *= static_cast<double>(symbol.high - symbol.low + 1);
  }
  if (combinations > kMaxTriedValues) return false;
  for (auto left = static_cast<int64_t>(combinations); left > 0; --left) {
    if (formula.computed(values) != static_cast<double>(formula.numerator.at(values))) return false;
    for (const Symbol& symbol : formula.symbols_read) {
      if (++values[symbol.index] <= symbol.high) break;
      values[symbol.index] = symbol.low;
    }
  }
  return true;
}

std::optional<Formula> float_result(Fn function, DType type, std::span<const Formula> operands) {
  const Formula& a = operands[0];
  const Formula b = operands.size() > 1 ? operands[1] : Formula{};
  const bool rounds = function == Fn::Floor || function == Fn::Ceil || function == Fn::Round;
  if (rounds && a.is_whole()) return a;
  std::optional<Formula> result = function == Fn::Cast ? a : ideal_result(function, a, b);
  if (!result) return std::nullopt;
  const bool from_exact = a.fit == Fit::Exact && b.fit == Fit::Exact;
  const bool is_integral = rounds || type == DType::Bool;
  if (is_integral && function != Fn::Round && (from_exact || (rounds && a.fit == Fit::Nearest))) return result;
  result->fit = from_exact && !is_integral ? fit_in(type, *result) : Fit::Close;
  if (result->fit == Fit::Exact) return result;

  if (function != Fn::Cast && std::isnan(real_result(function, 1, 1))) return std::nullopt;
  result->symbols_read = symbols_read_for(operands);
  result->computed = [=](SymbolValues values) {
    return rounded_to(type, function == Fn::Cast ? a.at(values) : real_result(function, a.at(values), b.at(values)));
  };
  if (!is_integral) return result;
  return always_computes_numerator(*result) ? std::optional(Formula{result->numerator}) : std::nullopt;
}

/// A size past 2^31 breaks a model that holds sizes in int32 on any runtime, so that type is taken to be wide enough.
bool can_hold(DType type, const Size& size) {
  if (type == DType::I64 || (type == DType::I32 && !size.is_number())) return true;
  const int64_t limit = type == DType::Bool ? 2 : int64_t{1} << std::min(8 * size_of(type) - 1, 62);
  return size.low() >= (is_signed_integer(type) ? -limit : 0) && size.high() < limit;
}

std::optional<Formula> cast_result(DType type, const Formula& x) {
  if (is_float(type)) return float_result(Fn::Cast, type, {&x, 1});
  if (type == DType::Bool) {
    return x.fit == Fit::Exact ? std::optional(Formula{least(magnitude(x.numerator), 1)}) : std::nullopt;
  }
  if (x.is_whole()) return x;
  return surely_at_most(0, x.numerator) ? float_result(Fn::Floor, DType::F64, {&x, 1}) : std::nullopt;
}

bool is_followed(DType type) { return !is_float(type) || type == DType::F32 || type == DType::F64; }

}  // namespace

bool Formula::is_constant() const { return numerator.is_number() && denominator.is_number() && symbols_read.empty(); }

double Formula::at(SymbolValues values) const {
  if (computed) return computed(values);
  return static_cast<double>(numerator.at(values)) / static_cast<double>(denominator.at(values));
}

/// A float stands for the simplest fraction that rounds to it, which its continued fraction finds: 0.7f for 7/10.
std::optional<Formula> formula_of(const Tensor& constant, int64_t index) {
  const DType type = constant.type();
  if (!is_float(type)) {
    const int64_t number = constant.integer(index);
    return type == DType::U64 && number < 0 ? std::nullopt : std::optional(Formula{number});
  }
  const double value = constant.real(index);
  if (!is_followed(type) || !(std::fabs(value) < 0x1p31) || (value == 0 && std::signbit(value))) return std::nullopt;
  std::array<double, 2> tops{1, std::floor(value)};
  std::array<double, 2> bottoms{0, 1};
  for (double rest = value; rounded_to(type, tops[1] / bottoms[1]) != value;) {
    rest = 1 / (rest - std::floor(rest));
    tops = {tops[1], std::floor(rest) * tops[1] + tops[0]};
    bottoms = {bottoms[1], std::floor(rest) * bottoms[1] + bottoms[0]};
    if (!(bottoms[1] < 0x1p26)) return std::nullopt;
  }
  Formula formula{static_cast<int64_t>(tops[1]), static_cast<int64_t>(bottoms[1])};
  if (formula.denominator != 1) formula.fit = fit_in(type, formula);
  if (formula.fit != Fit::Exact) formula.computed = [value](SymbolValues) { return value; };
  return formula;
}

std::optional<Formula> apply_to_formulas(Fn function, DType type, std::span<const Formula> operands) try {
  if (!is_followed(type) || operands.empty() || (operands.size() > 2 && function != Fn::Select)) return std::nullopt;
  if (function == Fn::Select && operands[0].is_constant()) return operands[operands[0].numerator == 1 ? 1 : 2];
  std::optional<Formula> result;
  if (function == Fn::Cast) {
    result = cast_result(type, operands[0]);
  } else if (std::ranges::all_of(operands, &Formula::is_whole) && (!is_float(type) || function == Fn::Select)) {
    const auto operand = [&](size_t i) { return i < operands.size() ? operands[i].numerator : Size(); };
    if (const auto size = whole_result(function, type, operand(0), operand(1), operand(2))) result = Formula{*size};
  } else if (function != Fn::Select) {
    result = float_result(function, type, operands);
  }
  return result && (is_float(type) || can_hold(type, result->numerator)) ? result : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // It overflows, or is too intricate, so it is computed as data.
}

Size is_less(const Size& a, const Size& b) {
  if (surely_less(a, b)) return 1;
  return surely_at_most(b, a) ? 0 : clamped(b - a, 0, 1);
}

Size clamped(const Size& size, const Size& lowest, const Size& highest) {
  return least(greatest(size, lowest), highest);
}

}  // namespace pn::importer
