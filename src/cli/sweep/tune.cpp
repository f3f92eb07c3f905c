#include "cli/sweep/tune.h"

#include <algorithm>
#include <csignal>

#include "api/timing_cache.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/build_flags.h"
#include "cli/sweep/fleet.h"
#include "cli/sweep/options.h"
#include "cli/sweep/progress_line.h"
#include "cli/sweep/workers.h"
#include "cli/verbs.h"

namespace pn::cli {
namespace {

volatile std::sig_atomic_t stop_signal = 0;
struct sigaction earlier_interrupt, earlier_terminate;

void log_sweep_summary(const tune::SweepResult& result, const tune::SweepOptions& options) {
  if (options.log_trials && result.winner) {
    log::info("Best iteration: {} (gpu_time_ms={:g})", result.winner->route.text(), result.winner->result.ms);
  }
  const auto passed =
      std::ranges::count_if(result.trials, [](const tune::Trial& trial) { return trial.result.passed(); });
  log::info("Tuning summary: {} / {} iterations succeeded.", passed, result.trials.size());
  const log::Level level = result.winner ? log::Level::Info : log::Level::Error;
  for (const std::string& line : tune::summary_lines(result)) log::write(level, line);
  if (result.winner && options.engine.empty()) log::warning("No engine is kept. --saveEngine=FILE keeps the winner.");
  if (result.winner && !options.engine.empty())
    log::info("Saved {} after {:.1f} s.", options.engine.string(), result.seconds);
  if (!options.report.empty()) log::info("Report: {}", options.report.string());
  if (result.cancelled && fs::is_regular_file(options.cache)) {
    log::warning("Interrupted. To go on: pacenote --continue --tuningCacheFile={}", options.cache.string());
  }
}

int tune_verb(const Arguments& typed) {
  if (typed.has("manifest")) return tune_fleet(typed);
  const Arguments arguments = typed.has("continue") ? resumed_arguments(typed) : typed;
  const tune::SweepOptions options = sweep_options(arguments);
  if (arguments.has("dryRun")) {
    tune::list_routes(builder_knobs(arguments), options);
    return 0;
  }
  tune::check_options(options);
  const fs::path timing_cache = arguments.has("builder") || options.engine.empty() ? "" : timing_cache_path(arguments);
  if (!timing_cache.empty()) api::check_timing_cache(timing_cache);
  const std::unique_ptr<tune::Pool> pool = worker_pool(arguments);
  const StopSignals signals;
  const tune::SweepResult result = run_sweep(*pool, options);
  if (result.winner && !timing_cache.empty()) api::remember_route(timing_cache, engine::read_engine(options.engine));
  if (result.cancelled) return 128 + StopSignals::received();
  return result.winner ? 0 : 1;
}

const RegisterVerb kTuneVerb({.name = "tune",
                              .usage = "MODEL",
                              .help = "Search for the fastest engine that stays accurate, and save it.",
                              .operand_flag = "onnx",
                              .presets = {{"tuningSearch", "auto"}, {"precision", "auto"}},
                              .selected_by = {"tuneBuildRoutes", "tuneBuildRouteFile", "continue", "builder",
                                              "manifest"},
                              .run = tune_verb});

}  // namespace

StopSignals::StopSignals() {
  stop_signal = 0;
  struct sigaction action {};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  ::sigaction(SIGINT, &action, &earlier_interrupt);
  ::sigaction(SIGTERM, &action, &earlier_terminate);
}

StopSignals::~StopSignals() {
  ::sigaction(SIGINT, &earlier_interrupt, nullptr);
  ::sigaction(SIGTERM, &earlier_terminate, nullptr);
}

int StopSignals::received() { return stop_signal; }

tune::SweepResult run_sweep(tune::Pool& pool, tune::SweepOptions options) {
  ProgressLine line(!options.log_trials && log::level() > log::Level::Verbose);
  options.on_progress = [&](const tune::Progress& progress) { line.show(progress); };
  options.cancelled = [] { return StopSignals::received() != 0; };
  tune::SweepResult result = tune::sweep(pool, options);
  log_sweep_summary(result, options);
  return result;
}

}  // namespace pn::cli
