#include "tune/budget.h"

#include <algorithm>

namespace pn::tune {
namespace {

constexpr double kConfirmationShare = 0.12;
constexpr double kLongestConfirmation = 12;
constexpr double kConfirmationBuilds = 20, kConfirmationRuns = 6000;

}  // namespace

void Budget::describe_work(bool keeps_engines, int workers) {
  keeps_engines_ = keeps_engines;
  workers_ = std::max(workers, 1);
}

void Budget::count_trial(double seconds, double engine_ms) {
  if (trials_ == 0) first_engine_ms_ = engine_ms;
  // The first trial in a process also pays for the reference's outputs, so the second replaces it.
  if (keeps_engines_ && trials_ == 1) trial_seconds_ = std::min(trial_seconds_, seconds);
  ++trials_;
  trial_seconds_ += seconds;
  longest_trial_ = std::max(longest_trial_, seconds);
}

double Budget::confirmation_seconds() const {
  if (!keeps_engines_)
    return includes_confirmation() ? std::min(0.4 * options_.seconds, kConfirmationBuilds * trial_cost()) : INFINITY;
  const double enough = first_engine_ms_ > 0 ? 1 + kConfirmationRuns * first_engine_ms_ / 1000 : INFINITY;
  const double longest = std::min(enough, kLongestConfirmation);
  return options_.seconds > 0 ? std::clamp(kConfirmationShare * options_.seconds, 0.3, longest) : longest;
}

Allowance Budget::left(int64_t started) const {
  Allowance left;
  if (options_.seconds > 0) left.seconds = options_.seconds - elapsed();
  if (includes_confirmation()) {
    left.seconds -= std::min(confirmation_seconds() + checkpoint_seconds_, 0.5 * options_.seconds);
    if (!keeps_engines_ && trial_cost() > 0) left.trials = std::ceil(left.seconds / trial_cost()) * workers_;
  }
  if (options_.max_trials > 0) left.trials = std::min(left.trials, static_cast<double>(options_.max_trials - started));
  return left;
}

bool Budget::is_overrun() const {
  return options_.seconds > 0 && trials_ > 0 &&
         elapsed() > options_.seconds + 1 + 3 * std::max(longest_trial_, checkpoint_seconds_);
}

std::optional<double> Budget::seconds_left(int64_t started, double remaining) const {
  double seconds = options_.seconds > 0 ? options_.seconds - elapsed() : INFINITY;
  if (options_.max_trials > 0) remaining = std::min(remaining, static_cast<double>(options_.max_trials - started + 1));
  if (trial_cost() > 0) seconds = std::min(seconds, remaining * trial_cost() / workers_);
  return std::isfinite(seconds) ? std::optional(std::max(seconds, 0.0)) : std::nullopt;
}

}  // namespace pn::tune
