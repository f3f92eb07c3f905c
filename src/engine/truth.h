// Runs the FP32 model as it was imported, with no pass applied: what gates and calibration take for the truth.
#pragma once

#include "accuracy/gate.h"
#include "engine/engine.h"

namespace pn::engine {

/// The reference evaluator if `runs` of the graph are little work, else the CPU back end in FP32.
accuracy::Runner exact_runner(const Graph& graph, size_t runs);
/// With the model's host tail.
accuracy::Runner exact_runner(const importer::Lowered& model, size_t runs);
/// As the first, but the results are not copied, so the next run overwrites them. For reading every value of a model.
accuracy::Runner lending_runner(const Graph& graph, size_t runs);

}  // namespace pn::engine
