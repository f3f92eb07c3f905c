// A sweep: search routes on a pool of workers, keep a journal, confirm the winner against the default, save it.
#pragma once

#include <functional>
#include <optional>

#include "tune/pool.h"

namespace pn::tune {

enum class SearchKind : uint8_t { Fast, Full, Mixed, MixedFast, Auto };

/// These throw Error for an unknown name.
SearchKind parse_search(std::string_view name);
Objective parse_objective(std::string_view name);
std::string_view name_of(SearchKind search);
std::string_view name_of(Objective objective);

struct Progress {
  std::string_view stage;  // "searching", "confirming" or "done".
  int64_t trials = 0;
  int64_t rejected = 0;
  double default_ms = 0;  // 0 until it is known.
  double best_ms = 0;     // 0 until a route passes.
  double seconds = 0;
  std::optional<double> seconds_left;
};

/// What the tuning cache's first line records for trtexec's readers. Only the first two are ever read back.
struct Provenance {
  std::vector<std::string> argv;
  std::string directory;  // Where it was run.
  std::string accuracy_algorithm = "L0";
  double atol = 1e-5, rtol = 1e-5, threshold = 0;
  std::string model;
  std::map<std::string, std::string> inputs, reference_outputs;
};

struct SweepOptions {
  /// The routes to search. Without it: every knob that `pinned` leaves alone, and for Auto every site too.
  std::optional<std::string> expression;
  Route pinned;
  SearchKind search = SearchKind::Auto;
  Objective objective = Objective::Latency;
  int64_t max_device_bytes = 0;  // 0: no cap.

  double seconds = 0;            // 0: no limit. Auto fits its confirmation inside; the others add it.
  int64_t max_trials = 0;        // 0: no limit. With neither limit, Auto stops when it runs out of ideas.
  double trial_seconds = 0;      // A trial that takes longer is killed. 0: no limit.
  std::optional<Timing> timing;  // Without it, each trial is timed beside the default route for as long as it needs.
  uint64_t seed = 0;
  double advice_share = 0.33;  // Of the time left, which Auto lets the builder spend on timing layers alone.

  std::filesystem::path engine;  // Each of these four may be empty.
  std::filesystem::path cache;
  std::filesystem::path warm_start;  // The cache of a similar model.
  std::filesystem::path report;
  bool save_all_engines = false;
  bool resume = false;
  Provenance provenance;

  bool log_trials = false;  // trtexec's TASK lines.
  /// Both are called on the sweep's thread, several times a second. A cancelled sweep keeps its best engine so far.
  std::function<void(const Progress&)> on_progress;
  std::function<bool()> cancelled;
};

/// A finished trial, as the tuning cache keeps it.
struct Trial {
  int64_t index = 0;
  CompactRoute route;
  Measurement result;       // Both of its times are scaled to the sweep's first timing of the default route.
  double seconds = 0;       // Into the sweep.
  int64_t anchor = -1;      // The trial that it was timed beside. -1: the default route, if any.
  std::string engine_hash;  // Of the engine that it wrote, if any.
};

/// The share of the default route's time that the fastest finalist saves, with a 95% confidence interval.
struct Gain {
  double estimate = 0, low = 0, high = 0;
  int rounds = 0;
  bool significant = false;
};

struct SweepResult {
  std::vector<Trial> trials;
  std::optional<Trial> baseline;  // The default route's.
  std::optional<Trial> winner;    // Absent if no route passed.
  std::optional<Gain> gain;       // Absent if there was nothing to compare, or no time to.
  double default_ms = 0;          // From the confirmation, if there was one.
  double winner_ms = 0;
  Route changes;  // The settings in which the winner differs from the default route.
  Identity identity;
  std::vector<LayerTime> default_layers, winner_layers;  // Only for a report.
  double seconds = 0;
  bool cancelled = false;
  Objective objective = Objective::Latency;
};

/// Throws Error for options that cannot work with any builder, such as an unwritable output. A sweep calls it too.
void check_options(const SweepOptions& options);

/// Throws Error for a mistake in the options, before any trial.
SweepResult sweep(Pool& pool, const SweepOptions& options);

/// Logs the routes that the sweep would try, and builds nothing. Throws Error if they depend on measurements.
void list_routes(const KnobDatabase& knobs, const SweepOptions& options);

/// The default route against the winner, or else the closest miss, as lines for people.
std::vector<std::string> summary_lines(const SweepResult& result);

}  // namespace pn::tune
