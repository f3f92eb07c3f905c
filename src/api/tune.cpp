#include <fmt/format.h>

#include "api/bridge.h"
#include "api/request.h"
#include "api/timing_cache.h"
#include "api/tuning_builder.h"
#include "api/workers.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/progress.h"
#include "tune/workers/process.h"

namespace pn::api {
namespace {

/// Workers get the settings in `request`, and the paths among them as flags too, which a cluster can change.
WorkerCommand command_for(const fs::path& program, const fs::path& model, const pacenote::BuilderConfig& config,
                          const fs::path& request) {
  std::vector<std::pair<std::string, fs::path>> files = {
      {"tuningRequest", request}, {"onnx", model}, {"data", config.data}, {"labels", config.accuracy.labels}};
  if (std::error_code too_long; fs::is_regular_file(config.class_names, too_long))
    files.emplace_back("classNames", config.class_names);
  std::erase_if(files, [](const auto& file) { return file.second.empty(); });
  for (auto& [flag, path] : files) {
    protect_input(path);
    path = fs::absolute(path);
  }
  const auto words = [=](const PathChange& change) {
    std::vector<std::string> all = {program};
    for (const auto& [flag, path] : files)
      all.push_back(fmt::format("--{}={}", flag, change ? change(flag, path) : path.string()));
    if (log::level() == log::Level::Verbose) all.emplace_back("--verbose");
    return all;
  };
  return {words, config.backend};
}

std::unique_ptr<tune::Pool> pool_for(const fs::path& model, const Settings& settings, const fs::path& request) {
  const auto& [config, search] = settings;
  const bool may_leave = !search.in_process && !config.accuracy.metric;
  const fs::path program = may_leave ? installed_program() : fs::path();
  if (!program.empty()) {
    write_request(request, settings);
    return worker_pool(command_for(program, model, config, request), search);
  }
  constexpr std::string_view kMissing = "the pacenote program is not beside the library. Name it in PACENOTE_PROGRAM";
  if (!search.devices.empty() || !search.ray.empty()) {
    fail("Several devices and Ray need worker processes, but {}.",
         may_leave ? kMissing : "a metric, or in_process, keeps the trials in this one");
  }
  if (may_leave) log::warning("Trials run in this process, which a crash would end, because {}.", kMissing);
  const auto builder = std::make_shared<engine::Builder>(build_options(model, config, pacenote::Precision::Auto));
  return tune::inline_pool(tune::builder_worker(tuning_builder(builder)));
}

}  // namespace

tune::SweepOptions sweep_options(const pacenote::TuneOptions& options) {
  return {.expression = options.routes.empty() ? std::nullopt : std::optional(options.routes),
          .search = tune::parse_search(options.search),
          .objective = tune::parse_objective(options.objective),
          .max_device_bytes = options.max_device_bytes,
          .seconds = std::max(options.seconds, 0.0),
          .max_trials = options.max_trials,
          .trial_seconds = std::max(options.trial_seconds, 0.0),
          .seed = static_cast<uint64_t>(options.seed),
          .cache = options.cache,
          .warm_start = options.warm_start,
          .report = options.report,
          .resume = options.resume};
}

}  // namespace pn::api

namespace pacenote {

TuneResult tune(const std::filesystem::path& model, const BuilderConfig& config, const TuneOptions& options) {
  const pn::tune::ScratchFolder scratch;
  bool cancelled = false;
  pn::tune::SweepOptions sweep = pn::api::sweep_options(options);
  sweep.pinned = pn::Route::parse(config.build_route());
  sweep.engine = options.save_engine.empty() ? pn::fs::path(scratch / "best.plan") : options.save_engine;
  sweep.provenance.model = model.string();
  sweep.cancelled = [&] {
    pn::check_stop();
    return cancelled;
  };
  if (options.on_progress) {
    sweep.on_progress = [&](const pn::tune::Progress& progress) {
      cancelled |= !options.on_progress({progress.trials, progress.default_ms, progress.best_ms, progress.seconds});
    };
  }
  if (!config.timing_cache.empty()) pn::api::check_timing_cache(config.timing_cache);
  const pn::tune::SweepResult result = pn::until_stopped(config.stop, [&] {
    return pn::tune::sweep(*pn::api::pool_for(model, {config, options}, scratch / "request"), sweep);
  });
  std::string summary = fmt::format("{}", fmt::join(pn::tune::summary_lines(result), "\n"));
  if (!result.winner) throw Error(summary);
  if (!config.timing_cache.empty()) pn::api::remember_route(config.timing_cache, pn::engine::read_engine(sweep.engine));
  return {.engine = Engine::load(sweep.engine, config.device),
          .default_ms = result.default_ms,
          .best_ms = result.winner_ms,
          .significant = result.gain && result.gain->significant,
          .trials = std::ssize(result.trials),
          .changes = result.changes.text(),
          .accuracy = result.winner->result.accuracy,
          .summary = std::move(summary)};
}

}  // namespace pacenote
