#include <fmt/format.h>

#include <cstdlib>

#include "api/bridge.h"
#include "api/tuning_builder.h"
#include "base/progress.h"
#include "tune/sweep.h"

namespace pacenote {
namespace {

/// Holds the winner of a sweep whose caller wants no file.
class ScratchFolder {
 public:
  ScratchFolder() : path_((pn::fs::temp_directory_path() / "pacenote-XXXXXX").string()) {
    if (!::mkdtemp(path_.data())) pn::fail("Cannot make the folder '{}'. Set TMPDIR to a writable one.", path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    pn::fs::remove_all(path_, ignored);
  }

  [[nodiscard]] pn::fs::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

TuneResult tune(const std::filesystem::path& model, const BuilderConfig& config, const TuneOptions& options) {
  std::optional<ScratchFolder> scratch;
  bool cancelled = false;
  pn::tune::SweepOptions sweep{
      .expression = options.routes.empty() ? std::nullopt : std::optional(options.routes),
      .pinned = pn::Route::parse(config.build_route()),
      .search = pn::tune::parse_search(options.search),
      .objective = pn::tune::parse_objective(options.objective),
      .max_device_bytes = options.max_device_bytes,
      .seconds = options.seconds,
      .max_trials = options.max_trials,
      .engine = options.save_engine.empty() ? scratch.emplace().path() / "best.plan" : options.save_engine,
      .cache = options.cache,
      .report = options.report,
      .resume = options.resume,
      .provenance = {.model = model.string()},
      .cancelled = [&] { return cancelled; },
  };
  if (options.on_progress) {
    sweep.on_progress = [&](const pn::tune::Progress& progress) {
      cancelled |= !options.on_progress({progress.trials, progress.default_ms, progress.best_ms, progress.seconds});
    };
  }
  const pn::tune::SweepResult result = pn::until_stopped(config.stop, [&] {
    auto builder = pn::api::tuning_builder(pn::api::build_options(model, config, Precision::Auto));
    return pn::tune::sweep(*pn::tune::inline_pool(pn::tune::builder_worker(std::move(builder))), sweep);
  });
  std::string summary = fmt::format("{}", fmt::join(pn::tune::summary_lines(result), "\n"));
  if (!result.winner) throw Error(summary);
  return {.engine = Engine::load(sweep.engine, config.device),
          .default_ms = result.default_ms,
          .best_ms = result.winner_ms,
          .significant = result.gain && result.gain->significant,
          .trials = std::ssize(result.trials),
          .changes = result.changes,
          .accuracy = result.winner->result.accuracy,
          .summary = std::move(summary)};
}

}  // namespace pacenote
