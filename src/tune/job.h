// What the tuner asks of a worker, and what comes back.
#pragma once

#include <variant>

#include "route/compact_route.h"
#include "tune/builder.h"

namespace pn::tune {

enum class Objective : uint8_t { Latency, P99, Throughput };

/// As trtexec times: after the warm-up, until both minimums are met.
struct Timing {
  double warm_up_ms = 200;
  double seconds = 3;
  int iterations = 10;
};

struct DescribeJob {};

struct Description {
  KnobDatabase knobs;
  Identity identity;
  bool keeps_engines = false;  // Whether an engine can be timed again, or saved later, without a new build.
};

struct TrialJob {
  CompactRoute route;
  Check check = Check::Full;
  Objective objective = Objective::Latency;
  int64_t max_device_bytes = 0;
  bool fixed_timing = false;  // Otherwise it is timed until the result is precise enough.
  Timing timing;
  bool paired = false;  // Whether to time `anchor` in turn with it.
  CompactRoute anchor;
  double ratio_to_beat = 0;  // Timing stops early once the ratio to the anchor is clearly above this. 0: never.
  bool timed = true;
  std::string engine;                  // Where to save it if it passes. May be empty.
  std::vector<CompactRoute> upcoming;  // Routes that this worker will get next.
};

enum class Status : uint8_t { Passed, Rejected, Crashed };

struct Measurement {
  Status status = Status::Crashed;
  std::string message;  // Empty only if it passed.
  Check check = Check::Full;
  std::map<std::string, double> losses;
  double strain = 0;
  std::string accuracy;  // For people.
  double ms = 0;         // By the objective. 0 if it was not timed.
  double anchor_ms = 0;  // Of the anchor in the same moments. 0 if it was not paired.
  double error = 0;      // The standard error of log(ms / anchor_ms).
  int64_t device_bytes = 0;
  std::string fingerprint;      // Empty if unknown.
  bool repeated = false;        // The same engine as an earlier route's, so not measured again.
  std::vector<size_t> unready;  // The hashes of the upcoming routes that its worker is still building.

  [[nodiscard]] bool passed() const { return status == Status::Passed; }
};

/// One round of timing routes in turn, on one device.
struct CompareJob {
  std::vector<CompactRoute> routes;
  Objective objective = Objective::Latency;
  int round = 0;              // Rounds differ in their order.
  double seconds_a_turn = 0;  // Ignored where each turn is a new build.
};

struct Comparison {
  std::vector<double> ms;  // By route. 0 for a route that failed.
};

struct AdviseJob {
  CompactRoute route;
  double seconds = 0;
  bool openings = false;  // Builder::openings or Builder::remedies, in place of Builder::advise.
};

struct ProfileJob {
  CompactRoute route;
};

struct Profile {
  std::vector<LayerTime> layers;
};

/// Any job may end like this.
struct Failure {
  std::string message;
  bool worker_lost = false;  // The machine went away, which says little about the job.
  bool started = true;       // False if it ended before the job's own work began, which says nothing about the job.
};

using Job = std::variant<DescribeJob, TrialJob, CompareJob, AdviseJob, ProfileJob>;
using Reply = std::variant<Description, Measurement, Comparison, Advice, Profile, Failure>;

}  // namespace pn::tune
