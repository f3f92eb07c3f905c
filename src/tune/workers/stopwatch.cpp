// Budgets here count the milliseconds that engines report, not the wall clock, so a scripted engine costs no time.
#include "tune/workers/stopwatch.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/error.h"

namespace pn::tune {
namespace {

constexpr double kTurnMs = 1;
constexpr double kShortestMs = 1e-3;

double checked_ms(double ms) {
  if (!std::isfinite(ms) || ms < 0) fail("The engine reported a time of {} ms.", ms);
  return std::max(ms, 1e-6);
}

double run_turn(Candidate& engine, Objective objective, int runs) {
  if (objective == Objective::Throughput) return checked_ms(engine.time_queued(runs));
  std::vector<double> times(runs);
  for (double& ms : times) ms = checked_ms(engine.time_one());
  return quantile(std::move(times), objective == Objective::P99 ? 0.99 : 0.5);
}

/// Turns of one length, sized from one engine's first runs.
class Turns {
 public:
  Turns(Candidate& engine, Objective objective) : objective_(objective) {
    run_ms_ = checked_ms(engine.time_one());
    if (run_ms_ < 500) run_ms_ = std::clamp(engine.time_one(), kShortestMs, std::max(run_ms_, kShortestMs));
    runs_ = static_cast<int>(std::clamp(kTurnMs / run_ms_, 1.0, 200.0));
    if (objective == Objective::Throughput) runs_ = std::max(runs_ * 2, run_ms_ < 20 ? 8 : 2);
    if (objective == Objective::P99) runs_ = std::max(runs_, static_cast<int>(std::clamp(400 / run_ms_, 10.0, 100.0)));
  }

  [[nodiscard]] double take(Candidate& engine) const {
    // A short run would mostly measure the refilling of caches that the other engine emptied.
    if (run_ms_ < 5) engine.time_one();
    return run_turn(engine, objective_, runs_);
  }

  [[nodiscard]] int count_within(double ms, int least, int most) const {
    return static_cast<int>(std::clamp<double>(ms / (run_ms_ * runs_), least, most));
  }

 private:
  Objective objective_;
  double run_ms_ = 0;
  int runs_ = 1;
};

bool is_settled(const std::vector<double>& log_ratios, double ratio_to_beat) {
  const auto [value, error] = trimmed_mean(log_ratios);
  const size_t pairs = log_ratios.size();
  if (ratio_to_beat > 0) {
    const double excess = value - std::log(ratio_to_beat);
    if (pairs >= 2 && excess > 0.05 + 4 * error) return true;
    if (pairs >= 3 && excess > 3 * error) return true;
    if (pairs >= 4 && excess > error) return true;
    if (pairs >= 8 && excess < -4 * error) return true;
    if (pairs >= 6 && excess > -0.5 * error) return true;
  }
  return pairs >= 6 && error < 4e-4;
}

}  // namespace

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double time_fixed(Candidate& engine, Objective objective, const Timing& timing) {
  const auto run = [&] {
    return checked_ms(objective == Objective::Throughput ? engine.time_queued(8) : engine.time_one());
  };
  const int runs_a_sample = objective == Objective::Throughput ? 8 : 1;
  const auto cost = [&](double ms) { return std::max(ms, kShortestMs) * runs_a_sample; };
  for (double spent = 0; spent < timing.warm_up_ms;) spent += cost(run());
  std::vector<double> times;
  for (double spent = 0; times.empty() || spent < timing.seconds * 1000 || std::ssize(times) < timing.iterations;) {
    spent += cost(times.emplace_back(run()));
  }
  return objective == Objective::P99 ? quantile(times, 0.99) : mean(times);
}

double time_alone(Candidate& engine, Objective objective, double seconds) {
  return time_in_turn({&engine}, objective, seconds).front();
}

PairedTime time_paired(Candidate& engine, Candidate& anchor, Objective objective, double ratio_to_beat) {
  const Turns turns(anchor, objective);
  engine.time_one();
  std::vector<double> anchor_times;
  std::vector<double> log_ratios;
  const int most_pairs = turns.count_within(500, 4, 20);
  for (int pair = 0; pair < most_pairs && (pair == 0 || !is_settled(log_ratios, ratio_to_beat)); ++pair) {
    const bool anchor_first = pair % 2 == 0;
    const double first = turns.take(anchor_first ? anchor : engine);
    const double second = turns.take(anchor_first ? engine : anchor);
    anchor_times.push_back(anchor_first ? first : second);
    log_ratios.push_back(std::log(anchor_first ? second / first : first / second));
  }
  return {quantile(anchor_times, 0.5), trimmed_mean(log_ratios)};
}

std::vector<double> time_in_turn(const std::vector<Candidate*>& engines, Objective objective, double seconds) {
  const Turns turns(*engines.front(), objective);
  for (size_t i = 1; i < engines.size(); ++i) engines[i]->time_one();
  std::vector<std::vector<double>> times(engines.size());
  const int laps = turns.count_within(seconds * 1000, 2, 200);
  for (int lap = 0; lap < laps; ++lap) {
    for (size_t place = 0; place < engines.size(); ++place) {
      const size_t i = (place + lap) % engines.size();
      times[i].push_back(turns.take(*engines[i]));
    }
  }
  std::vector<double> medians(engines.size());
  for (size_t i = 0; i < engines.size(); ++i) medians[i] = quantile(times[i], 0.5);
  return medians;
}

}  // namespace pn::tune
