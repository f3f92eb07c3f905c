// What a sweep's trials say about each setting.
#pragma once

#include "route/expression.h"
#include "tune/sweep.h"

namespace pn::tune {

struct KnobEffect {
  std::string settings;
  double ratio = 1;  // Of the time with them to the time without.
  std::string evidence;
};

/// From trials that differ in one knob where there are such, and else from a fit to all of them. Gains come first.
std::vector<KnobEffect> knob_effects(const Expression& expression, const std::vector<Trial>& trials);

/// The route that `trial` was timed beside, or else the default one.
Route anchor_route(const Expression& expression, const std::vector<Trial>& trials, const Trial& trial);

}  // namespace pn::tune
