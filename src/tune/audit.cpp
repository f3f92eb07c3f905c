#include "tune/audit.h"

#include <algorithm>

#include "base/files.h"
#include "base/hash.h"
#include "tune/dispatcher.h"
#include "tune/plan.h"

namespace pn::tune {
namespace {

/// The least of a few times: a busy machine only ever adds to them.
double present_time(Dispatcher& dispatcher, const CompactRoute& route, Objective objective) {
  double least = INFINITY;
  std::string fault = "Its build or its check failed.";
  for (int round = 0; round < 3; ++round) {
    const Reply reply = dispatcher.call(CompareJob{{route}, objective, round, 0.3});
    if (const auto* failure = std::get_if<Failure>(&reply)) fault = failure->message;
    const auto* comparison = std::get_if<Comparison>(&reply);
    if (comparison && comparison->ms.front() > 0) least = std::min(least, comparison->ms.front());
  }
  if (std::isinf(least)) fail("The winning route could not be timed. {}", fault);
  return least;
}

std::optional<JournalContents> readable_journal(const fs::path& path) {
  try {
    return read_journal(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Audit audit(Pool& pool, const SweepOptions& options, bool time_again) {
  std::optional<JournalContents> earlier = readable_journal(options.cache);
  Dispatcher dispatcher(pool, options.trial_seconds, [&] { return !(options.cancelled && options.cancelled()); });
  const std::optional<Description> builder =
      dispatcher.start_workers(earlier ? earlier->header.identity["hardware"] : "");
  if (!builder) return {.stale = "its check was interrupted"};
  const JournalHeader present = header_for(*builder, expression_for(builder->knobs, options), options);
  Audit found{.has_trials = earlier && !earlier->trials.empty(), .identity = present.identity};
  found.identity["tuner version"] = present.tuner_version;
  if (!earlier) {
    found.stale = fs::exists(options.cache) ? "its tuning cache is damaged" : "it has never been tuned";
    return found;
  }
  found.stale = changes_between(earlier->header, present);
  if (!found.stale.empty()) return found;

  const std::optional<Outcome>& outcome = earlier->header.outcome;
  const auto winner = std::ranges::find(earlier->trials, outcome ? outcome->winner : -1, &Trial::index);
  found.resumable = std::ranges::any_of(earlier->trials, [](const Trial& trial) { return trial.result.passed(); });
  if (!outcome || outcome->trials != std::ssize(earlier->trials) || winner == earlier->trials.end()) {
    found.stale = "its last sweep did not end with a winner";
  } else if (!fs::exists(options.engine)) {
    found.stale = "its engine is missing";
  } else if (sha256(read_file(options.engine)) != outcome->engine_hash) {
    found.stale = "its engine is not the one that was tuned";
  } else {
    found.changes = difference(winner->route.expanded(), present.default_route.expanded());
    found.accuracy = winner->result.accuracy;
    found.default_ms = outcome->default_ms;
    found.winner_ms = outcome->winner_ms;
    if (time_again) found.present_ms = present_time(dispatcher, winner->route, options.objective);
  }
  return found;
}

}  // namespace pn::tune
