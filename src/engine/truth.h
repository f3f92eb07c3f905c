// Runs the FP32 model as it was imported, with no pass applied: what gates and calibration take for the truth.
#pragma once

#include "accuracy/gate.h"
#include "accuracy/nudge.h"
#include "engine/gpu_witness.h"

namespace pn::engine {

/// At any shapes that the graph takes. The reference evaluator runs those at which `runs` of it are little work, and
/// one FP32 plan on the CPU back end runs all others, except those that are so much work that they go to `gpu`. Not
/// thread-safe.
accuracy::Runner exact_runner(const Graph& graph, size_t runs, std::shared_ptr<GpuWitness> gpu = {});
/// Makes, on its first call, the same for a copy with nudged weights: see accuracy/nudge.h.
std::function<accuracy::Runner()> nudged_runner(const Graph& graph, size_t runs, float by = accuracy::kNudge,
                                                std::shared_ptr<GpuWitness> gpu = {});
/// Like exact_runner(), but the results are not copied, so the next run overwrites them. For reading every value of a
/// model.
precision::Runner lending_runner(const Graph& graph, size_t runs, std::shared_ptr<GpuWitness> gpu = {});

}  // namespace pn::engine
