// The stages of a build, for any graph:
//
//   cut -> optimize -> assign_precision -> lower
//
// Each stage does to every block what a back end does to a flat graph, under one Choices.
#pragma once

#include "flow/program.h"
#include "precision/calibration.h"
#include "precision/precision.h"

namespace pn::flow {

void optimize(Program& program, Backend& backend, Choices& choices);
/// The calibration's samples are the model's. Each block is measured on the inputs that they lead to.
precision::Report assign_precision(Program& program, Choices& choices, const precision::Options& options);
/// Gives the back end's own plan for a program with neither a script nor caches.
std::shared_ptr<const Plan> lower(const Program& program, Backend& backend, Choices& choices);

/// As the Backend's.
PendingPlan begin_lowering(const Program& program, Backend& backend, Choices& choices);
Advice advise(const Program& program, Backend& backend, Choices choices, double seconds);

/// Whether the plan joins blocks or has caches, and so is not the back end's own. Accelerator::chain cannot take such a
/// plan.
bool is_joined(const Plan& plan);
/// For a plan of any kind. Format 1 holds only a back end's own, without what these put before it.
void write_plan(Writer& writer, const Plan& plan);
std::shared_ptr<const Plan> read_plan(Reader& reader, const BackendEntry& backend);

/// Runs any graph as it stands, with no passes, on a back end that works in host memory. It checks the conditions.
/// The results lie in the runner's own buffers, and last until its next run.
precision::Runner lending_runner(const Graph& graph, Backend& backend, const Route& route = {});

/// While one exists, a run on this thread fails if a loop without a trip count goes on for seconds. For runs on
/// made-up inputs, on which a loop may never end.
class LoopLimit {
 public:
  LoopLimit();
  ~LoopLimit();
  LoopLimit(const LoopLimit&) = delete;
  LoopLimit& operator=(const LoopLimit&) = delete;

  static bool applies();
};

}  // namespace pn::flow
