// Arithmetic on sizes as a model does it: in integers, or by a detour through floats, which round.
#pragma once

#include "graph/expr.h"
#include "graph/size.h"
#include "graph/tensor.h"

namespace pn::importer {

/// A number that follows from sizes alone: numerator / denominator, or a float close to that.
struct Formula {
  enum class Fit : uint8_t {
    Exact,
    Nearest,  // The float nearest to the fraction, and on the same side of every whole number.
    Close,
  };
  Size numerator;
  Size denominator = 1;  // Never negative.
  Fit fit = Fit::Exact;
  /// Unless it is exact: the float that the model computes, and the symbols that it reads for that.
  std::function<double(SymbolValues)> computed;
  std::vector<Symbol> symbols_read;

  [[nodiscard]] bool is_whole() const { return fit == Fit::Exact && denominator == 1; }
  [[nodiscard]] bool is_constant() const;
  [[nodiscard]] double at(SymbolValues values) const;
};

/// Nothing for a number that no size could be computed with, such as infinity.
std::optional<Formula> formula_of(const Tensor& constant, int64_t index);

/// One function with a result of `type`. Gives nothing unless a formula is proved to say what the model computes.
std::optional<Formula> apply_to_formulas(Fn function, DType type, std::span<const Formula> operands);

/// 1 if a < b, and else 0.
Size is_less(const Size& a, const Size& b);
Size clamped(const Size& size, const Size& lowest, const Size& highest);

}  // namespace pn::importer
