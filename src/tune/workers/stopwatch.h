// Times engines by an objective.
#pragma once

#include "tune/job.h"
#include "tune/statistics.h"

namespace pn::tune {

/// Seconds on a steady clock.
double steady_seconds();

/// As trtexec times.
double time_fixed(Candidate& engine, Objective objective, const Timing& timing);
/// For about `seconds`.
double time_alone(Candidate& engine, Objective objective, double seconds);

struct PairedTime {
  double anchor_ms = 0;
  Estimate log_ratio;
};

/// Alternates short turns of the two, so that drift falls on both alike, until the ratio is precise or is unlikely to
/// be below `ratio_to_beat` (0: no such limit).
PairedTime time_paired(Candidate& engine, Candidate& anchor, Objective objective, double ratio_to_beat);

/// Alternates short turns of all of them, for about `seconds` each.
std::vector<double> time_in_turn(const std::vector<Candidate*>& engines, Objective objective, double seconds);

}  // namespace pn::tune
