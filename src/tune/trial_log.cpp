#include "tune/trial_log.h"

#include <algorithm>

#include "base/error.h"
#include "tune/plan.h"

namespace pn::tune {
namespace {

void require_unchanged(const JournalHeader& before, const JournalHeader& now) {
  if (before.identity.empty()) {
    fail(
        "This tuning cache does not record the model and hardware that it was measured on, so it cannot be continued. "
        "Start a fresh sweep, and give this cache as --warmStart.");
  }
  if (const std::string changes = changes_between(before, now); !changes.empty()) {
    fail("Cannot continue: {}. Start a fresh sweep; --warmStart takes the old cache as a hint.", changes);
  }
}

}  // namespace

TrialLog::TrialLog(const SweepOptions& options) : journal_(options.cache), resumed_(options.resume) {
  if (resumed_) contents_ = read_journal(options.cache);
}

std::string TrialLog::earlier_hardware() const {
  const auto found = contents_.header.identity.find("hardware");
  return found == contents_.header.identity.end() ? "" : found->second;
}

void TrialLog::open(JournalHeader header, CompactRoute default_route) {
  if (resumed_) {
    require_unchanged(contents_.header, header);
    header.outcome = contents_.header.outcome;
  } else {
    journal_.set_aside();
  }
  contents_.header = std::move(header);
  default_route_ = std::move(default_route);
  for (size_t position = 0; position < contents_.trials.size(); ++position) index_trial(position);
  journal_.write(contents_);  // Without any torn line.
}

void TrialLog::index_trial(size_t position) {
  const Trial& trial = contents_.trials[position];
  by_route_[trial.route] = by_index_[trial.index] = position;
  if (trial.result.passed()) ranking_.emplace(trial.result.ms, trial.index);
  if (!trial.result.fingerprint.empty() && trial.result.ms > 0) by_engine_.emplace(trial.result.fingerprint, position);
  if (default_ms_ == 0 && trial.anchor < 0) default_ms_ = trial.result.anchor_ms;
  if (default_ms_ == 0 && trial.route == default_route_) default_ms_ = trial.result.ms;
}

const Trial* TrialLog::find(const CompactRoute& route) const {
  const auto found = by_route_.find(route);
  return found == by_route_.end() ? nullptr : &contents_.trials[found->second];
}

const Trial* TrialLog::find(int64_t index) const {
  const auto found = by_index_.find(index);
  return found == by_index_.end() ? nullptr : &contents_.trials[found->second];
}

std::vector<const Trial*> TrialLog::fastest(size_t count) const {
  std::vector<const Trial*> best;
  for (auto next = ranking_.begin(); next != ranking_.end() && best.size() < count; ++next) {
    const Trial* trial = find(next->second);
    const auto same_engine = [&](const Trial* other) { return other->result.fingerprint == trial->result.fingerprint; };
    if (trial->result.fingerprint.empty() || std::ranges::none_of(best, same_engine)) best.push_back(trial);
  }
  return best;
}

int64_t TrialLog::reserve_index() {
  while (by_index_.contains(next_index_)) ++next_index_;
  return next_index_++;
}

const Trial& TrialLog::add(Trial trial) {
  Measurement& result = trial.result;
  const Trial* anchor = find(trial.anchor);
  const double scale = anchor ? anchor->result.ms : default_ms_;
  if (result.anchor_ms > 0 && scale > 0) {
    result.ms *= scale / result.anchor_ms;
    result.anchor_ms = scale;
  }
  // Two workers may each have met this engine once. Its first time stands.
  if (const auto twin = by_engine_.find(result.fingerprint); twin != by_engine_.end() && result.ms > 0) {
    const Trial& first = contents_.trials[twin->second];
    if (first.anchor == trial.anchor || first.index == trial.anchor) {
      result.ms = first.result.ms;
      result.repeated = true;
    }
  }
  journal_.append(trial);
  contents_.trials.push_back(std::move(trial));
  index_trial(contents_.trials.size() - 1);
  return contents_.trials.back();
}

void TrialLog::amend(const Trial& trial) {
  contents_.trials[by_index_.at(trial.index)] = trial;
  if (!trial.result.passed()) ranking_.erase({trial.result.ms, trial.index});
  journal_.write(contents_);
}

std::optional<Outcome> TrialLog::outcome() const {
  const std::optional<Outcome>& outcome = contents_.header.outcome;
  return outcome && outcome->trials == std::ssize(contents_.trials) ? outcome : std::nullopt;
}

void TrialLog::close(Outcome outcome) {
  outcome.trials = std::ssize(contents_.trials);
  contents_.header.outcome = std::move(outcome);
  journal_.write(contents_);
}

}  // namespace pn::tune
