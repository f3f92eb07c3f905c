// The final comparison. The search picked its finalists out of many noisy times, so those times flatter them; only
// fresh ones, taken in turn with the default route on one device, say what was gained.
#pragma once

#include "tune/dispatcher.h"
#include "tune/sweep.h"

namespace pn::tune {

struct ConfirmOptions {
  Objective objective = Objective::Latency;
  bool keeps_engines = false;  // Otherwise each time costs a build.
  double seconds = 0;          // It overruns these only for the first few rounds, or to prove a large gain.
  std::function<double()> now;
};

struct Confirmation {
  size_t fastest = 0;        // Of the finalists, so never 0 unless none could be timed.
  std::optional<Gain> gain;  // Of that one. Absent if too few rounds finished.
  double default_ms = 0;
  double fastest_ms = 0;
};

/// routes[0] is the route to beat. The earlier of two finalists wins unless the later is visibly faster.
Confirmation confirm(Dispatcher& dispatcher, const std::vector<CompactRoute>& routes, const ConfirmOptions& options);

}  // namespace pn::tune
