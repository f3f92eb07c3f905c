// A trial may have passed only the quick check, and its engine may be gone. It is validated once it has passed the full
// check and its engine is in the store. Only a validated trial's engine is ever published.
#pragma once

#include "tune/engine_store.h"
#include "tune/trial_log.h"

namespace pn::tune {

class Validator {
 public:
  Validator(TrialLog& trial_log, EngineStore& store, const SweepOptions& options)
      : trial_log_(trial_log), store_(store), options_(options) {}

  bool is_validated(const Trial& trial);
  /// The fastest validated trial, or null.
  const Trial* fastest();

  TrialJob job_for(const Trial& trial);
  /// Amends the trial with the reply to job_for(). False if it has failed.
  bool settle(int64_t index, Reply reply);

  /// Whether the quick check has ever passed what the full one failed.
  [[nodiscard]] bool has_withdrawn() const { return has_withdrawn_; }
  /// Whether the search should not build on this trial before its full check.
  [[nodiscard]] bool is_doubtful(const Trial& trial) const {
    return has_withdrawn_ && trial.result.strain > 1.05 * safe_strain_;
  }

 private:
  TrialLog& trial_log_;
  EngineStore& store_;
  const SweepOptions& options_;
  bool has_withdrawn_ = false;
  double safe_strain_ = 0;  // By the quick check, of the last trial that went on to pass the full one.
};

/// A failure, as a crashed trial.
Measurement measurement_in(Reply reply);

}  // namespace pn::tune
