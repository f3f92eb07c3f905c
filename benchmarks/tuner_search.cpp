// The searches on scripted builders, where the optimum is known. Every figure is a count or a simulated time, so it
// does not depend on the machine.
//
//   build/tuner_benchmark [searches|false-gains|sites|scaling] [SEEDS]
#include "base/log.h"
#include "tune/scripted.h"
#include "tune/statistics.h"

namespace {

using namespace pn::tune;
using namespace pn::tune::scripted;

double percent_over(const Landscape& landscape, const SweepResult& result, double best_ms) {
  return result.winner ? 100 * (landscape.true_ms(result.winner->route.text()) / best_ms - 1) : INFINITY;
}

void compare_searches(int seeds) {
  fmt::print("200 knobs, 10 that matter, 4 pair interactions, 6 crashing values, 2% noise; {} seeds\n", seeds);
  fmt::print("{:<12}{:>15}{:>13}{:>22}{:>9}{:>11}\n", "search", "median builds", "most builds", "median over optimum",
             "worst", "within 2%");
  std::map<SearchKind, std::vector<double>> builds;
  for (const SearchKind search : {SearchKind::Auto, SearchKind::Fast, SearchKind::MixedFast, SearchKind::Mixed}) {
    std::vector<double> gaps;
    for (uint64_t seed = 0; seed < seeds; ++seed) {
      const Landscape landscape({}, seed);
      const OutsideRun run = sweep_landscape(landscape, {.search = search, .seed = seed});
      builds[search].push_back(static_cast<double>(run.builds.size()));
      gaps.push_back(percent_over(landscape, run.result, landscape.best_ms()));
    }
    fmt::print("{:<12}{:>15.0f}{:>13.0f}{:>21.2f}%{:>8.2f}%{:>11}\n", name_of(search), quantile(builds[search], 0.5),
               quantile(builds[search], 1), quantile(gaps, 0.5), quantile(gaps, 1),
               std::ranges::count_if(gaps, [](double gap) { return gap <= 2; }));
  }
  double worst = 0;
  for (int seed = 0; seed < seeds; ++seed)
    worst = std::max(worst, builds[SearchKind::Auto][seed] / builds[SearchKind::Mixed][seed]);
  fmt::print("On its worst seed, auto needs {:.1f}% of mixed's builds.\n\n", 100 * worst);
}

void count_false_gains(int seeds) {
  const auto claims = [](const SweepResult& result) { return !result.changes.text().empty(); };
  int fast = 0;
  int screened = 0;
  int paired = 0;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    const Landscape flat({.that_matter = 0, .pairs = 0, .crashing_values = 0}, seed);
    fast += claims(sweep_landscape(flat, {.search = SearchKind::Fast, .seed = seed}).result);
    screened += claims(sweep_landscape(flat, {.seed = seed}).result);
    Script script{.noise = 0.02, .load_noise = 0.002};
    script_sites(script, 20, seed);
    script.time = [](const pn::Route&) { return 0.3; };
    paired += claims(sweep_script(script, {.seed = seed}));
  }
  fmt::print("All routes equal, 2% noise. Runs of {} that claim a gain: fast {}, auto {}, auto over sites {}\n\n",
             seeds, fast, screened, paired);
}

void descend_over_sites(int seeds) {
  std::vector<double> gaps;
  std::vector<double> start_gaps;
  std::vector<double> trials;
  std::vector<double> runs;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Script script{.noise = 0.005, .load_noise = 0.0005};
    const double best_ms = script_sites(script, 100, seed);
    const SweepResult result = sweep_script(script, {.seed = seed});
    start_gaps.push_back(100 * (script.time({}) / best_ms - 1));
    gaps.push_back(result.winner ? 100 * (script.time(result.winner->route.expanded()) / best_ms - 1) : INFINITY);
    trials.push_back(static_cast<double>(result.trials.size()));
    runs.push_back(static_cast<double>(script.runs) / trials.back());
  }
  fmt::print("100 sites that gain 0.1% to 0.5% each, 0.5% noise, 2.5% drift; {} seeds\n", seeds);
  fmt::print(
      "The default is {:.1f}% over the optimum and the winner {:.2f}% (worst {:.2f}%), after {:.0f} trials of {:.0f} "
      "runs.\n\n",
      quantile(start_gaps, 0.5), quantile(gaps, 0.5), quantile(gaps, 1), quantile(trials, 0.5), quantile(runs, 0.5));
}

void simulate_scaling(int seeds) {
  fmt::print("Simulated one-second builds on the 200-knob builders, with the confirmation; medians of {} seeds\n",
             seeds);
  fmt::print("{:<8}{:>8}{:>9}{:>9}{:>10}{:>14}\n", "search", "workers", "builds", "seconds", "speed-up",
             "over optimum");
  for (const SearchKind search : {SearchKind::Mixed, SearchKind::Auto}) {
    double alone = 0;
    for (const int workers : {1, 8, 64, 512}) {
      std::vector<double> seconds;
      std::vector<double> builds;
      std::vector<double> gaps;
      for (uint64_t seed = 0; seed < seeds; ++seed) {
        const Landscape landscape({}, seed);
        const OutsideRun run = sweep_landscape(landscape, {.search = search, .seed = seed}, workers);
        seconds.push_back(run.result.seconds);
        builds.push_back(static_cast<double>(run.builds.size()));
        gaps.push_back(percent_over(landscape, run.result, landscape.best_ms()));
      }
      if (workers == 1) alone = quantile(seconds, 0.5);
      fmt::print("{:<8}{:>8}{:>9.0f}{:>9.0f}{:>10.1f}{:>13.2f}%\n", name_of(search), workers, quantile(builds, 0.5),
                 quantile(seconds, 0.5), alone / quantile(seconds, 0.5), quantile(gaps, 0.5));
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  pn::log::set_level(pn::log::Level::Error);
  const std::string_view part = argc > 1 ? argv[1] : "";
  const auto seeds = [&](int usual) { return argc > 2 ? std::max(std::atoi(argv[2]), 1) : usual; };
  if (part.empty() || part == "searches") compare_searches(seeds(30));
  if (part.empty() || part == "false-gains") count_false_gains(seeds(100));
  if (part.empty() || part == "sites") descend_over_sites(seeds(10));
  if (part.empty() || part == "scaling") simulate_scaling(seeds(5));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
