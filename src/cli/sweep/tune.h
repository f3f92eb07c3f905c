// One sweep, from the command line.
#pragma once

#include "cli/flags.h"
#include "tune/sweep.h"

namespace pn::cli {

/// While it lives, Ctrl-C and SIGTERM ask for a stop instead of ending the process. A second Ctrl-C ends it.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The signal received, or 0.
  static int received();
};

/// Shows the progress and logs the summary. It stops early once StopSignals has received one.
tune::SweepResult run_sweep(tune::Pool& pool, tune::SweepOptions options);

}  // namespace pn::cli
