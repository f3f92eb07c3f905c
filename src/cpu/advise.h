// Ranks each layer's tactics by their time inside the whole model, where the caches hold what they really will.
#pragma once

#include "cpu/runtime/isa.h"
#include "graph/graph.h"
#include "route/choices.h"

namespace pn::cpu {

Advice advise(const Graph& graph, const InstructionSet& isa, const Choices& choices, double seconds);

}  // namespace pn::cpu
