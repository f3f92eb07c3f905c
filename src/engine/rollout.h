// Samples for a model with state. A cache of noise drives it far from its real ranges, so the FP32 model fills its own.
#pragma once

#include "accuracy/gate.h"
#include "runtime/solver.h"
#include "runtime/state_pairs.h"

namespace pn::engine {

/// The inputs of a few calls in a row: a seeded prompt, and then the model's own best tokens. Throws Error if the range
/// or the model does not take them.
accuracy::Samples rollout_samples(const Solver& range, const std::vector<StatePair>& pairs,
                                  const accuracy::Runner& model);

}  // namespace pn::engine
