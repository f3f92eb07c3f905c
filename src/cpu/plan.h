// A graph with every decision about how the CPU will run it.
#pragma once

#include "backend/backend.h"
#include "cpu/runtime/isa.h"

namespace pn::cpu {

std::shared_ptr<const Plan> make_plan(const Graph& graph, const InstructionSet& isa, Choices& choices);
std::shared_ptr<const Plan> read_plan(Reader& reader);

}  // namespace pn::cpu
