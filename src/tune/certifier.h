// A trial may have passed only the quick check, and its engine may be gone. It is certified once it has passed the full
// check and its engine is on the shelf. Only a certified trial's engine is ever published.
#pragma once

#include "tune/ledger.h"
#include "tune/shelf.h"

namespace pn::tune {

class Certifier {
 public:
  Certifier(Ledger& ledger, Shelf& shelf, const SweepOptions& options)
      : ledger_(ledger), shelf_(shelf), options_(options) {}

  bool is_certified(const Trial& trial);
  /// The fastest certified trial, or null.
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
  Ledger& ledger_;
  Shelf& shelf_;
  const SweepOptions& options_;
  bool has_withdrawn_ = false;
  double safe_strain_ = 0;  // By the quick check, of the last trial that went on to pass the full one.
};

/// A failure, as a crashed trial.
Measurement measurement_in(Reply reply);

}  // namespace pn::tune
