#include "cuda/lower/survey.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>

#include "base/log.h"
#include "base/parallel.h"
#include "cuda/lower/schedule.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

constexpr double kUnmeasured = 1e6;
constexpr int64_t kBackgroundKernelsPerCore = 4;
/// Of a candidate's own time. The kernels of last resort can take seconds to time.
constexpr double kHopelessExcess = 0.8;
constexpr double kEstimateError = 0.2, kLossPerRank = 0.03;  // Likewise.

/// Indices and counts come from data, which a survey does not have.
bool can_time_alone(const Context& context, const Unit& unit) {
  const Node& node = *unit.anchor;
  if (context.units.follows_measure(unit.result) || node.as<op::Positions>() || node.as<op::PickBoxes>()) return false;
  return !node.as<op::TopK>() && !node.as<op::Suppress>() && !node.as<op::Scatter>();
}

std::string_view family_of(const Candidate& candidate) {
  return std::string_view(candidate.name).substr(0, candidate.name.find('.'));
}

/// The estimate tells a layer from its namesake in a graph of other types or sizes.
std::string key_of(const Context& context, int64_t position, const Candidate& candidate) {
  return fmt::format("{} {} {}", context.site(context.units.all()[position].anchor->name), candidate.name,
                     candidate.microseconds);
}

/// The present cover, and then the candidates that may gain most. One timing serves all the repeats of a layer.
std::vector<std::pair<int64_t, const Candidate*>> worth_timing(const Context& context, const Selection& estimates) {
  std::vector<std::pair<int64_t, const Candidate*>> found;
  std::map<std::pair<std::string_view, double>, double> promises;
  const auto promise_of = [&](const auto& entry) -> double& {
    return promises[{entry.second->name, entry.second->microseconds}];
  };
  for (int64_t position = 0; position < std::ssize(estimates.candidates()); ++position) {
    if (!can_time_alone(context, context.units.all()[position])) continue;
    std::map<std::pair<std::string_view, int64_t>, int> seen;
    for (const Candidate* candidate : estimates.ranked(position)) {
      // Estimates err most between tactics and between lengths, so the best of each kind is tried early.
      const double time = candidate->microseconds, regret = estimates.regret(position, *candidate);
      const double loss = regret + kLossPerRank * time * seen[{family_of(*candidate), candidate->units}]++;
      if (loss >= time || regret >= kHopelessExcess * time) continue;
      promise_of(found.emplace_back(position, candidate)) +=
          loss < 1e-6 ? kUnmeasured : expected_gain(loss, kEstimateError * time);
    }
  }
  std::ranges::stable_sort(found, std::greater(), promise_of);
  return found;
}

/// What was not measured keeps its estimate, and goes behind all that was.
Selection by_timings(const Selection& estimates, const Timings& timings, double microseconds_per_launch) {
  std::vector<std::vector<Candidate>> timed = estimates.candidates();
  for (size_t position = 0; position < timed.size(); ++position) {
    for (size_t i = 0; Candidate & candidate : timed[position]) {
      const double time = timings[position][i++];
      candidate.microseconds = (std::isnan(time) ? candidate.microseconds * 3 + 5 : time) + microseconds_per_launch;
    }
  }
  return Selection(std::move(timed));
}

/// Names only the candidates that the build would not choose.
void name_tactics(const Context& context, const Selection& estimates, const Selection& selection, Route& route) {
  for (int64_t position = 0; position < std::ssize(selection.candidates());) {
    const Candidate& best = *selection.ranked(position)[0];
    const std::string option = tactic_option(context, context.units.all()[position]);
    if (best.name != estimates.ranked(position)[0]->name || context.choices.route().find(option))
      route.set(option, best.name);
    position += best.units;
  }
}

}  // namespace

void Survey::begin_batch(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
                         int64_t kernels) {
  // Repeats of a layer share their kernels, so they do not count.
  std::vector<std::pair<int64_t, const Candidate*>> chosen;
  std::set<std::pair<std::string_view, double>> kinds;
  for (const auto& [position, candidate] : worth_timing(context, estimates)) {
    const std::pair<std::string_view, double> kind(candidate->name, candidate->microseconds);
    if (std::ssize(kinds) == kernels && !kinds.contains(kind)) break;
    if (!by_candidate_.emplace(key_of(context, position, *candidate), NAN).second) continue;
    kinds.insert(kind);
    chosen.emplace_back(position, candidate);
  }
  if (chosen.empty()) return;
  std::ranges::stable_sort(chosen, {}, [](const auto& entry) { return entry.first; });

  Batch batch;
  ProgramBuilder builder(context);
  Lowering earlier(context);
  int64_t stored = 0;
  for (const auto& [position, candidate] : chosen) {
    for (; stored < position; ++stored) {
      const auto ranked = estimates.ranked(stored);
      (*std::ranges::find(ranked, 1, &Candidate::units))->emit(earlier);
      earlier.steps.clear();
    }
    Trial& trial = batch.trials[key_of(context, position, *candidate)] = {
        fmt::format("{} {} estimated {:.2f} us", tactic_option(context, context.units.all()[position]), candidate->name,
                    candidate->microseconds),
        {},
        candidate->sharers};
    Lowering attempt = earlier;
    candidate->emit(attempt);
    for (const Step& step : attempt.steps) {
      std::string& key = trial.kernels.emplace_back(
          fmt::format("{} {}", compiler.key_of(step.kernel.source), fmt::join(step.launch.grid, " ")));
      for (const SizeWord& word : step.words) key += fmt::format(" {}", word.size.typical());
      if (!by_kernel_.emplace(key, NAN).second) continue;
      batch.keys.push_back(key);
      builder.add_trial(attempt, step);
    }
  }
  batch.program = std::move(builder.program);
  batch.is_compiled = compiler.compile_later(batch.program.kernels, true);
  compiling_.push_back(std::move(batch));
}

void Survey::measure_batch(const KernelCompiler& compiler) {
  Batch batch = std::move(compiling_.front());
  compiling_.pop_front();
  if (!batch.keys.empty()) {
    compiler.compile(batch.program.kernels);
    const std::vector<double> times = time_alone(std::move(batch.program), device_);
    for (size_t i = 0; i < times.size(); ++i) by_kernel_[batch.keys[i]] = std::min(times[i], kUnmeasured);
  }
  for (const auto& [key, trial] : batch.trials) {
    double time = 0;
    for (const std::string& kernel : trial.kernels) time += by_kernel_[kernel] / double(trial.sharers);
    by_candidate_[key] = time;
    log::verbose("Survey: {}, measured {:.2f} us", trial.description, time);
  }
}

/// One batch compiles while the last is timed and the next is written. The last is left to compile.
void Survey::time_class(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
                        double seconds) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  const int64_t kernels = std::max(32, usable_cores() * 5);
  begin_batch(context, compiler, estimates, kernels);
  for (double batch_seconds = 0; !compiling_.empty() && elapsed() + batch_seconds / 2 < seconds;) {
    const double before = elapsed();
    begin_batch(context, compiler, estimates, kernels);
    measure_batch(compiler);
    batch_seconds = elapsed() - before;
  }
}

Timings Survey::timings_of(const Context& context, const Selection& estimates) const {
  Timings timings(estimates.candidates().size());
  for (int64_t position = 0; position < std::ssize(timings); ++position) {
    for (const Candidate& candidate : estimates.candidates()[position]) {
      const auto known = by_candidate_.find(key_of(context, position, candidate));
      timings[position].push_back(known != by_candidate_.end() ? known->second : NAN);
    }
  }
  return timings;
}

Advice Survey::advise(const std::vector<const Context*>& classes, const KernelCompiler& compiler,
                      std::vector<Site> sites, double seconds) {
  // A launch in a real graph may cost more or less than one that repeats itself, so propose three covers.
  constexpr std::array kMicrosecondsPerLaunch{0.0, 0.6, -0.4};
  Route common;
  for (const Setting& setting : classes[0]->choices.route().settings()) {
    if (!setting.option.starts_with("-cuda:tactic@")) common.set(setting.option, setting.value);
  }
  std::vector<Route> routes(kMicrosecondsPerLaunch.size(), common);
  Moves moves;
  for (const Context* context : classes) {
    if (seconds <= 0 && by_candidate_.empty()) return {.sites = std::move(sites)};
    const Selection estimates(allowed_candidates(*context));
    if (seconds > 0) {
      time_class(*context, compiler, estimates, seconds / double(classes.size()));
    } else {
      while (!compiling_.empty() && compiling_.front().is_compiled()) measure_batch(compiler);
      if (compiling_.size() < classes.size())
        begin_batch(*context, compiler, estimates, kBackgroundKernelsPerCore * usable_cores());
    }
    const Timings timings = timings_of(*context, estimates);
    for (size_t i = 0; i < routes.size() && seconds > 0; ++i)
      name_tactics(*context, estimates, by_timings(estimates, timings, kMicrosecondsPerLaunch[i]), routes[i]);
    moves.add(*context, estimates, timings);
  }
  Advice advice{.sites = std::move(sites), .moves = moves.ranked()};
  for (Route& route : routes) {
    if (seconds > 0 && std::ranges::count(advice.routes, route) == 0) advice.routes.push_back(std::move(route));
  }
  return advice;
}

}  // namespace pn::cuda
