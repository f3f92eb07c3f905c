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

/// Indices and counts come from data, which a survey does not have.
bool can_time_alone(const Unit& unit) {
  const Node& node = *unit.anchor;
  return !node.as<op::TopK>() && !node.as<op::Suppress>() && !node.as<op::Scatter>();
}

std::string_view family_of(const Candidate& candidate) {
  return std::string_view(candidate.name).substr(0, candidate.name.find('.'));
}

/// Names only the candidates that the estimates would not choose.
Route route_of(const Context& context, const Selection& estimates, const Selection& selection) {
  Route route;
  for (const Setting& setting : context.choices.route().settings()) {
    if (!setting.option.starts_with("-cuda:tactic@")) route.set(setting.option, setting.value);
  }
  for (int64_t position = 0; position < std::ssize(selection.candidates());) {
    const Candidate& best = *selection.ranked(position)[0];
    if (best.name != estimates.ranked(position)[0]->name)
      route.set(tactic_option(context.units.all()[position]), best.name);
    position += best.units;
  }
  return route;
}

}  // namespace

void Survey::measure(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
                     std::span<Trial> trials) {
  std::ranges::stable_sort(trials, {}, &Trial::position);
  Program program{.architecture = context.device.architecture,
                  .inputs = context.graph.input_ports(),
                  .outputs = context.graph.output_ports()};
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
      const std::string& key = trial.kernels.emplace_back(fmt::format(
          "{} {} {} {}", compiler.key_of(step.kernel.source), launch.grid[0], launch.grid[1], launch.grid[2]));
      if (!microseconds_.emplace(key, kUnmeasured).second) continue;
      keys.push_back(key);
      add_trial_launch(attempt, step, program);
    }
  }
  if (keys.empty()) return;
  compiler.compile(program.kernels);
  const std::vector<double> times = time_alone(program, device_);
  for (size_t i = 0; i < keys.size(); ++i) microseconds_[keys[i]] = std::min(times[i], kUnmeasured);
}

Advice Survey::advise(const Context& context, const KernelCompiler& compiler, std::vector<Site> sites, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  const Selection estimates(allowed_candidates(context));
  std::vector<std::vector<Candidate>> timed = estimates.candidates();

  // Estimates err most between tactics and between lengths, so the best of each kind is tried early.
  std::vector<std::pair<double, Trial>> queue;
  for (int64_t position = 0; position < std::ssize(timed); ++position) {
    if (!can_time_alone(context.units.all()[position])) continue;
    std::map<std::pair<std::string_view, int64_t>, int> seen;
    for (const Candidate* candidate : estimates.ranked(position)) {
      const int rank = seen[{family_of(*candidate), candidate->units}]++;
      const double doubt = estimates.regret(position, *candidate) / candidate->microseconds + 0.04 * rank;
      if (doubt < 1) queue.push_back({doubt, {position, candidate}});
    }
  }
  std::ranges::stable_sort(queue, {}, &std::pair<double, Trial>::first);
  std::vector<Trial> trials;
  trials.reserve(queue.size());
  for (auto& entry : queue) trials.push_back(std::move(entry.second));

  size_t done = 0;
  for (double batch_seconds = 0; done < trials.size() && seconds > 0 && elapsed() + batch_seconds < seconds;) {
    const double before = elapsed();
    const size_t count = std::min<size_t>(trials.size() - done, std::max(64, usable_cores() * 12));
    measure(context, compiler, estimates, std::span(trials).subspan(done, count));
    done += count;
    batch_seconds = elapsed() - before;
  }
  if (done == 0) return {.sites = std::move(sites)};

  // What was not measured keeps its estimate, and goes behind all that was.
  for (auto& list : timed) {
    for (Candidate& candidate : list) candidate.microseconds = candidate.microseconds * 3 + 5;
  }
  for (const Trial& trial : std::span(trials).first(done)) {
    double& time = timed[trial.position][trial.candidate - estimates.candidates()[trial.position].data()].microseconds;
    time = 0;
    for (const std::string& key : trial.kernels) time += microseconds_[key];
    log::verbose("Survey: {} {} estimated {:.2f} us, measured {:.2f} us",
                 tactic_option(context.units.all()[trial.position]), trial.candidate->name,
                 trial.candidate->microseconds, time);
  }

  // A launch in a real graph may cost more or less than one that repeats itself, so propose all three covers.
  Advice advice;
  for (const double per_launch : {0.0, 0.6, -0.4}) {
    auto biased = timed;
    for (auto& list : biased) {
      for (Candidate& candidate : list) candidate.microseconds += per_launch;
    }
    Route route = route_of(context, estimates, Selection(std::move(biased)));
    if (std::ranges::count(advice.routes, route) == 0) advice.routes.push_back(std::move(route));
  }

  const Selection measured(std::move(timed));
  std::unordered_map<std::string, int64_t> position_of;
  for (int64_t position = 0; position < std::ssize(measured.candidates()); ++position) {
    position_of[tactic_option(context.units.all()[position])] = position;
  }
  std::unordered_map<std::string, double> stake;
  for (Site& site : sites) {
    const auto position = position_of.find(site.option);
    if (position == position_of.end()) continue;
    site.values.clear();
    for (const Candidate* candidate : measured.ranked(position->second)) {
      site.values.push_back(candidate->name);
      if (candidate->name == site.chosen) stake[site.option] = candidate->microseconds;
    }
  }
  std::ranges::stable_sort(sites, std::greater(), [&](const Site& site) { return stake[site.option]; });
  advice.sites = std::move(sites);
  return advice;
}

}  // namespace pn::cuda
