// Finds the smallest changes that make a failing route pass. It changes only the route, and never looks inside the
// engine: making a layer's result visible would undo the very fusion that may be at fault.
#pragma once

#include <functional>

#include "route/knob_database.h"

namespace pn::engine {

struct Attempt {
  bool passed = false;
  std::string reason;
  /// What the build read. Both are empty if it did not get that far.
  Route resolved;
  std::vector<Site> sites;
};

/// Builds and judges a route. It reports any failure, and does not throw.
using Attempter = std::function<Attempt(const Route&)>;

/// Sets of settings, the smallest first. Each was seen to pass when it was added to `route`, whose own attempt is
/// `failure`. Empty if nothing helps.
std::vector<Route> find_remedies(const Route& route, const Attempt& failure, const KnobDatabase& knobs,
                                 const Attempter& attempt);

}  // namespace pn::engine
