// Finds runs of convolutions and pools that gain by running depth first, such as a depthwise layer and the pointwise
// ones around it, and makes each run one step.
#pragma once

#include "cpu/lower/decisions.h"
#include "cpu/runtime/program.h"

namespace pn::cpu {

/// Before the arena is planned. The results do not change by a bit.
void join_chains(Program& program, Decisions& decisions);

}  // namespace pn::cpu
