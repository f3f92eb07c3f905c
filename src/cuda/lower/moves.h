// Small changes to a cover of units, for the tuner to time whole. A kernel's time alone only hints at its time between
// its neighbours, so changes are ranked by what they may gain, given how far such hints err.
#pragma once

#include "cuda/lower/selection.h"

namespace pn::cuda {

/// Microseconds alone, in the order of Selection::candidates(). NaN where a candidate has not been timed.
using Timings = std::vector<std::vector<double>>;

/// What a change saves on average if it is kept only where it gains, and its cost in time is normally distributed.
double expected_gain(double mean, double deviation);

class Moves {
 public:
  /// Adds those of one size class. The build behind `context` has been lowered, and so has made its choices.
  void add(const Context& context, const Selection& estimates, const Timings& timings);

  /// The most promising first. Where a model repeats a layer, one move changes all its repeats.
  [[nodiscard]] std::vector<Route> ranked() const;

 private:
  struct Move {
    Route changes;
    double expected_gain = 0;
  };

  /// By what they replace, and then by what takes its place.
  std::map<std::string, std::map<std::string, std::vector<Move>>> by_likeness_;
  double total_microseconds_ = 0;
};

}  // namespace pn::cuda
