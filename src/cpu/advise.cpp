// Round n gives every layer its n-th tactic at once, so a handful of engines time all the tactics of all the layers.
#include "cpu/advise.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "cpu/plan.h"

namespace pn::cpu {
namespace {

using AdviceClock = std::chrono::steady_clock;

bool is_tactic_site(const Site& site) { return site.option.starts_with("-cpu:tactic@"); }

/// An engine on zero inputs, with the shortest time seen for the step of each tactic site.
class ProfiledEngine {
 public:
  ProfiledEngine(const Graph& graph, const InstructionSet& isa, Route route) {
    route.set("-cpu:depth_first", "off");
    Choices choices(route);
    const std::shared_ptr<const Plan> plan = make_plan(graph, isa, choices);
    session_ = plan->load(0)->create_session({});
    size_t step = 0;
    for (const Site& site : choices.sites()) {  // Each of these sites emits one step, named after its tactic.
      if (!is_tactic_site(site)) continue;
      while (plan->steps().at(step).tactic != site.chosen) ++step;
      steps_[site.option] = step++;
    }
    times_.assign(plan->steps().size(), INFINITY);
  }

  void run() {
    const std::vector<double> times = session_->profiled_run();
    for (size_t i = 0; i < times.size(); ++i) times_[i] = std::min(times_[i], times[i]);
  }
  void forget() { std::ranges::fill(times_, INFINITY); }
  [[nodiscard]] double time(const Site& site) const {
    return steps_.contains(site.option) ? times_[steps_.at(site.option)] : 0;
  }

 private:
  std::unique_ptr<Session> session_;
  std::map<std::string, size_t> steps_;
  std::vector<double> times_;
};

struct RankedSite {
  Site site;
  double time = 0;                       // With its present tactic.
  std::map<std::string, double> ratios;  // To that time.

  [[nodiscard]] double ratio(const std::string& value) const {
    return ratios.contains(value) ? ratios.at(value) : 1.05;
  }
  [[nodiscard]] double promise() const { return time * (1.01 - ratio(site.values.front())); }
};

void time_tactics(const Graph& graph, const InstructionSet& isa, const Route& route, double seconds,
                  std::vector<RankedSite>& sites) {
  const auto start = AdviceClock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(AdviceClock::now() - start).count(); };
  size_t rounds = 0;
  for (const RankedSite& ranked : sites) rounds = std::max(rounds, ranked.site.values.size());
  ProfiledEngine present(graph, isa, route);
  for (size_t round = 0; round < rounds && elapsed() < seconds; ++round) {
    const auto is_tried = [&](const Site& site) {
      return round < site.values.size() && site.values[round] != site.chosen;
    };
    Route changed = route;
    for (const RankedSite& ranked : sites) {
      if (is_tried(ranked.site)) changed.set(ranked.site.option, ranked.site.values[round]);
    }
    if (changed == route) continue;
    const double deadline = elapsed() + (seconds - elapsed()) / static_cast<double>(rounds - round);
    ProfiledEngine other(graph, isa, changed);
    present.forget();
    for (int pair = 0; pair < 2 || (pair < 12 && elapsed() < deadline); ++pair) {
      // Twice, since the first run finds the other engine's weights in the cache.
      for (ProfiledEngine* engine : {&present, &present, &other, &other}) engine->run();
    }
    for (RankedSite& ranked : sites) {
      ranked.time = present.time(ranked.site);
      if (is_tried(ranked.site) && ranked.time > 0)
        ranked.ratios[ranked.site.values[round]] = other.time(ranked.site) / ranked.time;
    }
  }
}

}  // namespace

Advice advise(const Graph& graph, const InstructionSet& isa, const Choices& choices, double seconds) {
  Choices asked = choices;
  make_plan(graph, isa, asked);
  std::vector<RankedSite> sites;
  std::vector<Site> others;
  for (const Site& site : asked.sites()) {
    if (is_tactic_site(site)) {
      sites.push_back({site, 0, {{site.chosen, 1}}});
    } else {
      others.push_back(site);
    }
  }
  Advice advice;
  if (seconds > 0 && isa.supported && !sites.empty()) {
    try {
      time_tactics(graph, isa, choices.route(), seconds, sites);
    } catch (const Error&) {  // Zeros are not a valid input for every model: the estimates then stand.
    }
  }
  for (RankedSite& ranked : sites) {
    std::ranges::stable_sort(ranked.site.values, {}, [&](const std::string& value) { return ranked.ratio(value); });
  }
  for (const double bar : {0.98, 0.93}) {
    Route route = choices.route();
    for (const RankedSite& ranked : sites) {
      if (ranked.ratio(ranked.site.values.front()) < bar) route.set(ranked.site.option, ranked.site.values.front());
    }
    if (route != choices.route() && std::ranges::count(advice.routes, route) == 0) advice.routes.push_back(route);
  }
  std::ranges::stable_sort(sites, std::greater(), &RankedSite::promise);
  for (RankedSite& ranked : sites) advice.sites.push_back(std::move(ranked.site));
  // A layer's type matters more than any of this back end's own switches.
  std::stable_partition(others.begin(), others.end(),
                        [](const Site& site) { return site.option.starts_with("-precision@"); });
  advice.sites.insert(advice.sites.end(), others.begin(), others.end());
  return advice;
}

}  // namespace pn::cpu
