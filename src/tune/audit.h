// Whether the engine that a sweep saved still stands, judged from its tuning cache.
#pragma once

#include "tune/sweep.h"

namespace pn::tune {

struct Audit {
  std::string stale;        // Why it needs tuning again, as a clause. Empty if it does not.
  bool has_trials = false;  // Whether the cache can at least give hints.
  bool resumable = false;   // Whether nothing that the trials depend on has changed.
  Identity identity;        // As it is now, with the tuner's version.

  // Of the winner, if it is not stale.
  Route changes;  // From the default route.
  std::string accuracy;
  double default_ms = 0;
  double winner_ms = 0;
  double present_ms = 0;  // Only if it was timed again.
};

/// Changes no file. With `time_again` it rebuilds the winner's route and times it, and throws Error if that fails.
Audit audit(Pool& pool, const SweepOptions& options, bool time_again);

}  // namespace pn::tune
