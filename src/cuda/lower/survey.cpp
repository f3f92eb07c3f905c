#include "cuda/lower/survey.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/log.h"
#include "base/parallel.h"
#include "cuda/lower/schedule.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

constexpr double kUnmeasured = 1e6;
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

Survey::Batch Survey::prepare(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
                              std::span<Trial> trials) {
  std::ranges::stable_sort(trials, {}, &Trial::position);
  ProgramBuilder builder(context);
  std::vector<std::string> keys;
  Lowering earlier(context);
  int64_t stored = 0;
  for (Trial& trial : trials) {
    for (; stored < trial.position; ++stored) {
      const auto ranked = estimates.ranked(stored);
      (*std::ranges::find(ranked, 1, &Candidate::units))->emit(earlier);
      earlier.steps.clear();
    }
    Lowering attempt = earlier;
    trial.candidate->emit(attempt);
    for (const Step& step : attempt.steps) {
      const Launch& launch = step.launch;
      std::string& key = trial.kernels.emplace_back(
          fmt::format("{} {}", compiler.key_of(step.kernel.source), fmt::join(launch.grid, " ")));
      for (const SizeWord& word : step.words) key += fmt::format(" {}", word.size.typical());
      if (!by_kernel_.emplace(key, kUnmeasured).second) continue;
      keys.push_back(key);
      builder.add_trial(attempt, step);
    }
  }
  return {std::move(builder.program), std::move(keys)};
}

void Survey::measure(Batch batch, const KernelCompiler& compiler) {
  if (batch.keys.empty()) return;
  compiler.compile(batch.program.kernels);
  const std::vector<double> times = time_alone(std::move(batch.program), device_);
  for (size_t i = 0; i < times.size(); ++i) by_kernel_[batch.keys[i]] = std::min(times[i], kUnmeasured);
}

void Survey::time_class(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
                        double seconds) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };

  std::vector<Trial> trials;
  for (const auto& [position, candidate] : worth_timing(context, estimates)) {
    if (!by_candidate_.contains(key_of(context, position, *candidate))) trials.push_back({position, candidate});
  }

  // One batch compiles while the last is timed and the next is written.
  size_t done = 0;
  Batch compiling;
  for (double batch_seconds = 0; done < trials.size() && elapsed() + 2 * batch_seconds < seconds;) {
    const double before = elapsed();
    const size_t count = std::min<size_t>(trials.size() - done, std::max(32, usable_cores() * 8));
    Batch next = prepare(context, compiler, estimates, std::span(trials).subspan(done, count));
    compiler.compile_later(next.program.kernels);
    measure(std::exchange(compiling, std::move(next)), compiler);
    done += count;
    batch_seconds = elapsed() - before;
  }
  measure(std::move(compiling), compiler);
  for (const Trial& trial : std::span(trials).first(done)) {
    double time = 0;
    for (const std::string& key : trial.kernels) time += by_kernel_[key] / double(trial.candidate->sharers);
    by_candidate_[key_of(context, trial.position, *trial.candidate)] = time;
    log::verbose("Survey: {} {} estimated {:.2f} us, measured {:.2f} us",
                 tactic_option(context, context.units.all()[trial.position]), trial.candidate->name,
                 trial.candidate->microseconds, time);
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
    if (seconds > 0) time_class(*context, compiler, estimates, seconds / double(classes.size()));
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
