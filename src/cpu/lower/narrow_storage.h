// Stores values in fewer bits where that loses nothing, once precision has been chosen.
#pragma once

#include "cpu/runtime/isa.h"
#include "graph/graph.h"
#include "route/choices.h"

namespace pn::cpu {

Graph with_narrow_storage(Graph graph, const InstructionSet& isa, Choices& choices);

}  // namespace pn::cpu
