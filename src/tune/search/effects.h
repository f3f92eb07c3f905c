// A sparse model of log time: a constant, plus effects of single settings, plus effects of pairs of settings.
// Few knobs matter, so far fewer trials than settings can identify them, if each trial changes many.
#pragma once

#include <compare>

#include "route/expression.h"

namespace pn::tune {

/// One term at one value.
struct Literal {
  size_t term = 0;
  size_t value = 0;
  auto operator<=>(const Literal&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm of Clang 14
};

struct Effect {
  Literal first, second;  // Equal for a single setting.
  double log_ratio = 0;
  double error = 0;

  [[nodiscard]] bool is_pair() const { return first != second; }
  [[nodiscard]] bool applies(const Point& point) const {
    return point[first.term] == first.value && point[second.term] == second.value;
  }
};

struct Observation {
  Point point;
  double log_ms = 0;
};

struct Effects {
  std::vector<Effect> effects;  // Relative to the centre.
  double noise = 0;             // The deviation of what they leave unexplained.

  /// Stepwise least squares, where each effect must pay for the many others that could have fitted by chance.
  static Effects fit(const Expression& expression, const Point& centre, const std::vector<Observation>& observations);

  /// The log of the time at `point` over the time at the centre.
  [[nodiscard]] double predict(const Point& point) const;
  [[nodiscard]] bool involves(size_t term) const;
};

}  // namespace pn::tune
