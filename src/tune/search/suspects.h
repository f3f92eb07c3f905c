// Finds the settings that make builds fail, when each trial changes many. One passing trial clears all of its
// settings; a failure casts suspicion on those of its settings that are not cleared.
#pragma once

#include "tune/search/effects.h"

namespace pn::tune {

class Suspects {
 public:
  explicit Suspects(const Expression& expression);

  void passed(const Point& point);
  void failed(const Point& point) { failures_.push_back(point); }
  /// Brings risk() up to date.
  void weigh();

  [[nodiscard]] bool cleared(const Literal& literal) const { return risks_[literal.term][literal.value] == 0; }
  /// The probability that this setting fails every route that has it.
  [[nodiscard]] double risk(const Literal& literal) const { return risks_[literal.term][literal.value]; }

 private:
  std::vector<std::vector<double>> risks_;
  std::vector<Point> failures_;
  double passes_ = 0;
  double prior_ = 0.02;
};

}  // namespace pn::tune
