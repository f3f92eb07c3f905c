#include "cli/sweep/fleet.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/sweep/manifest.h"
#include "cli/sweep/options.h"
#include "cli/sweep/tune.h"
#include "cli/sweep/workers.h"
#include "tune/audit.h"

namespace pn::cli {
namespace {

struct FleetRow {
  std::string status;  // tuned, unchanged, stale, slowed, failed or interrupted.
  std::string reason;
  tune::Audit audit;
};

FleetRow check_entry(tune::Pool& pool, const tune::SweepOptions& options, double most_slowdown) {
  tune::Audit audit = tune::audit(pool, options, true);
  if (!audit.stale.empty()) return {"stale", audit.stale, audit};
  if (audit.present_ms <= audit.winner_ms * (1 + most_slowdown)) return {"unchanged", "", audit};
  return {"slowed",
          fmt::format("it takes {:.4g} ms, and took {:.4g} ms when it was tuned", audit.present_ms, audit.winner_ms),
          audit};
}

FleetRow refresh_entry(tune::Pool& pool, tune::SweepOptions options) {
  const tune::Audit before = tune::audit(pool, options, false);
  if (before.stale.empty()) return {"unchanged", "", before};
  if (StopSignals::received()) return {"interrupted"};
  log::info("Tuning it, because {}.", before.stale);
  options.resume = before.resumable;
  if (before.has_trials && !options.resume && options.search == tune::SearchKind::Auto && options.warm_start.empty()) {
    options.warm_start = options.cache;
  }
  const tune::SweepResult result = run_sweep(pool, options);
  if (result.cancelled) return {"interrupted"};
  if (!result.winner) return {"failed", "no route passed"};
  return {"tuned", before.stale, tune::audit(pool, options, false)};
}

FleetRow attend_entry(const FleetEntry& entry, bool only_check, double most_slowdown) try {
  if (StopSignals::received()) return {"interrupted"};
  log::info("=== {} ===", entry.name);
  tune::SweepOptions options = sweep_options(entry.arguments);
  options.cancelled = [] { return StopSignals::received() != 0; };
  const std::unique_ptr<tune::Pool> pool = worker_pool(entry.arguments);
  if (only_check) return check_entry(*pool, options, most_slowdown);
  fs::create_directories(options.engine.parent_path());
  return refresh_entry(*pool, std::move(options));
} catch (const std::runtime_error& error) {
  // One model's trouble must not hold up the rest.
  log::error("{}", error.what());
  return {"failed", error.what()};
}

nlohmann::ordered_json summary_entry(const FleetEntry& entry, const FleetRow& row) {
  const auto time = [](double ms) { return ms > 0 ? nlohmann::ordered_json(ms) : nullptr; };
  return {{"name", entry.name},
          {"status", row.status},
          {"reason", row.reason},
          {"engine", entry.arguments.text("saveEngine")},
          {"default_ms", time(row.audit.default_ms)},
          {"winner_ms", time(row.audit.winner_ms)},
          {"present_ms", time(row.audit.present_ms)},
          {"route", row.audit.changes.text()},
          {"accuracy", row.audit.accuracy},
          {"fingerprint", row.audit.identity}};
}

}  // namespace

int tune_fleet(const Arguments& arguments) {
  const Manifest manifest = read_manifest(arguments);
  const double most_slowdown = arguments.number("maxSlowdown", 0);
  fs::create_directories(manifest.output);
  const fs::path summary = manifest.output / (arguments.has("check") ? "check.json" : "summary.json");
  check_writable(summary);

  const StopSignals signals;
  auto entries = nlohmann::ordered_json::array();
  std::vector<std::string> lines;
  bool all_well = true;
  for (const FleetEntry& entry : manifest.entries) {
    const FleetRow row = attend_entry(entry, arguments.has("check"), most_slowdown);
    all_well = all_well && (row.status == "tuned" || row.status == "unchanged");
    entries.push_back(summary_entry(entry, row));
    const std::string times = row.audit.winner_ms > 0 ? fmt::format("{:.4g} ms", row.audit.winner_ms) : "";
    lines.push_back(fmt::format("{:<11} {:>10}  {}{}{}", row.status, times, entry.name, row.reason.empty() ? "" : ": ",
                                row.reason));
  }
  const nlohmann::ordered_json whole{{"version", 1}, {"entries", entries}};
  write_file(summary, whole.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  log::info("=== Fleet summary ({}) ===", summary.string());
  for (const std::string& line : lines) log::info("{}", line);
  if (StopSignals::received()) return 128 + StopSignals::received();
  return all_well ? 0 : 1;
}

}  // namespace pn::cli
