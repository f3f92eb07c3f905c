// A sweep's limits on time and trials, and what its work has cost so far.
#pragma once

#include "tune/search/search.h"

namespace pn::tune {

class Budget {
 public:
  Budget(const Pool& pool, const SweepOptions& options) : pool_(pool), options_(options), start_(pool.now()) {}

  void describe_work(bool keeps_engines, int workers);
  void count_trial(double seconds, double engine_ms);
  void count_checkpoint(double seconds) { checkpoint_seconds_ = seconds; }

  [[nodiscard]] double elapsed() const { return pool_.now() - start_; }
  /// What the search may still spend once `started` trials have begun. Auto leaves room for the confirmation.
  [[nodiscard]] Allowance left(int64_t started) const;
  [[nodiscard]] double confirmation_seconds() const;
  /// Whether jobs still in flight have outlived both the budget and every job before them, and are taken for hung.
  [[nodiscard]] bool is_overrun() const;
  /// For people. The search means to propose `remaining` more routes.
  [[nodiscard]] std::optional<double> seconds_left(int64_t started, double remaining) const;

 private:
  [[nodiscard]] double trial_cost() const { return trials_ > 0 ? trial_seconds_ / trials_ : 0; }
  [[nodiscard]] bool includes_confirmation() const {
    return options_.search == SearchKind::Auto && options_.seconds > 0;
  }

  const Pool& pool_;
  const SweepOptions& options_;
  double start_;
  bool keeps_engines_ = false;
  int workers_ = 1;
  double trials_ = 0;
  double trial_seconds_ = 0;
  double first_engine_ms_ = 0;
  double longest_trial_ = 0;
  double checkpoint_seconds_ = 0;
};

}  // namespace pn::tune
