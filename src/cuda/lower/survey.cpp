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

/// Indices and counts come from data, which a survey does not have.
bool can_time_alone(const Context& context, const Unit& unit) {
  const Node& node = *unit.anchor;
  if (context.units.follows_measure(unit.result) || node.as<op::Positions>() || node.as<op::PickBoxes>()) return false;
  return !node.as<op::TopK>() && !node.as<op::Suppress>() && !node.as<op::Scatter>();
}

std::string_view family_of(const Candidate& candidate) {
  return std::string_view(candidate.name).substr(0, candidate.name.find('.'));
}

/// Names only the candidates that the estimates would not choose.
void name_tactics(const Context& context, const Selection& estimates, const Selection& selection, Route& route) {
  for (int64_t position = 0; position < std::ssize(selection.candidates());) {
    const Candidate& best = *selection.ranked(position)[0];
    if (best.name != estimates.ranked(position)[0]->name)
      route.set(tactic_option(context, context.units.all()[position]), best.name);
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
          fmt::format("{} {}", compiler.key_of(without_calibration(step.kernel.source)), fmt::join(launch.grid, " ")));
      for (const SizeWord& word : step.words) key += fmt::format(" {}", word.size.typical());
      if (!microseconds_.emplace(key, kUnmeasured).second) continue;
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
  for (size_t i = 0; i < times.size(); ++i) microseconds_[batch.keys[i]] = std::min(times[i], kUnmeasured);
}

std::optional<Selection> Survey::time_class(const Context& context, const KernelCompiler& compiler,
                                            const Selection& estimates, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  std::vector<std::vector<Candidate>> timed = estimates.candidates();

  // Estimates err most between tactics and between lengths, so the best of each kind is tried early.
  std::vector<std::pair<double, Trial>> queue;
  for (int64_t position = 0; position < std::ssize(timed); ++position) {
    if (!can_time_alone(context, context.units.all()[position])) continue;
    std::map<std::pair<std::string_view, int64_t>, int> seen;
    for (const Candidate* candidate : estimates.ranked(position)) {
      const int rank = seen[{family_of(*candidate), candidate->units}]++;
      const double excess = estimates.regret(position, *candidate) / candidate->microseconds;
      const double doubt = excess + 0.04 * rank;
      if (doubt < 1 && excess < kHopelessExcess) queue.push_back({doubt, {position, candidate}});
    }
  }
  std::ranges::stable_sort(queue, {}, &std::pair<double, Trial>::first);
  std::vector<Trial> trials;
  trials.reserve(queue.size());
  for (auto& entry : queue) trials.push_back(std::move(entry.second));

  // One batch compiles while the last is timed and the next is written.
  size_t done = 0;
  Batch compiling;
  for (double batch_seconds = 0; done < trials.size() && seconds > 0 && elapsed() + 2 * batch_seconds < seconds;) {
    const double before = elapsed();
    const size_t count = std::min<size_t>(trials.size() - done, std::max(32, usable_cores() * 8));
    Batch next = prepare(context, compiler, estimates, std::span(trials).subspan(done, count));
    compiler.compile_later(next.program.kernels);
    measure(std::exchange(compiling, std::move(next)), compiler);
    done += count;
    batch_seconds = elapsed() - before;
  }
  measure(std::move(compiling), compiler);
  if (done == 0) return std::nullopt;

  // What was not measured keeps its estimate, and goes behind all that was.
  for (auto& list : timed) {
    for (Candidate& candidate : list) candidate.microseconds = candidate.microseconds * 3 + 5;
  }
  for (const Trial& trial : std::span(trials).first(done)) {
    double& time = timed[trial.position][trial.candidate - estimates.candidates()[trial.position].data()].microseconds;
    time = 0;
    for (const std::string& key : trial.kernels) time += microseconds_[key];
    log::verbose("Survey: {} {} estimated {:.2f} us, measured {:.2f} us",
                 tactic_option(context, context.units.all()[trial.position]), trial.candidate->name,
                 trial.candidate->microseconds, time);
  }
  return Selection(std::move(timed));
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
  std::unordered_map<std::string, Site*> site_of;
  for (Site& site : sites) site_of[site.option] = &site;
  std::unordered_map<std::string, double> stake;
  for (const Context* context : classes) {
    if (seconds <= 0) break;
    const Selection estimates(allowed_candidates(*context));
    const std::optional<Selection> measured =
        time_class(*context, compiler, estimates, seconds / double(classes.size()));
    if (!measured) continue;
    for (size_t i = 0; i < routes.size(); ++i) {
      auto biased = measured->candidates();
      for (auto& list : biased) {
        for (Candidate& candidate : list) candidate.microseconds += kMicrosecondsPerLaunch[i];
      }
      name_tactics(*context, estimates, Selection(std::move(biased)), routes[i]);
    }
    for (int64_t position = 0; position < std::ssize(measured->candidates()); ++position) {
      Site* site = site_of[tactic_option(*context, context->units.all()[position])];
      if (site == nullptr) continue;
      site->values.clear();
      for (const Candidate* candidate : measured->ranked(position)) {
        site->values.push_back(candidate->name);
        if (candidate->name == site->chosen) stake[site->option] = candidate->microseconds;
      }
    }
  }
  Advice advice;
  for (Route& route : routes) {
    if (!stake.empty() && std::ranges::count(advice.routes, route) == 0) advice.routes.push_back(std::move(route));
  }
  std::ranges::stable_sort(sites, std::greater(), [&](const Site& site) { return stake[site.option]; });
  advice.sites = std::move(sites);
  return advice;
}

}  // namespace pn::cuda
