// Finds how much of a model can run in low precision within its accuracy budget. Speed plays no part here.
#pragma once

#include "engine/builder.h"

namespace pn::engine {

/// For each of the lower types: the settings that put the most work in it and still pass the gate, on top of `base`. A
/// type of which no share passes is left out. It starts no build after `seconds`, and passes over a type unless
/// `is_worthwhile` holds for its lowest rung.
std::vector<Route> accurate_precisions(Builder& builder, const Route& base, double seconds,
                                       const std::function<bool(const Route&)>& is_worthwhile);

/// For a `base` that is inaccurate: the lowest rung of the ladder that passes the gate on top of it. If none is found
/// in `seconds`, the rungs of FP32, unjudged.
std::vector<Route> higher_precisions(Builder& builder, const Route& base, double seconds);

struct SettledEngine {
  CheckedEngine checked;
  Route raised;  // The settings that accuracy took. Empty if the default route passed, or if nothing did.
};

/// The default route's engine if it passes the gate, else the first up the ladder of precisions that does.
SettledEngine build_accurate(Builder& builder);

}  // namespace pn::engine
