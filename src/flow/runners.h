// Sessions as plain functions of tensors, and the reverse. Both work in host memory.
#pragma once

#include "flow/program.h"
#include "precision/calibration.h"

namespace pn::flow {

/// For a session of the program. The results lie in its buffers, or in copies if those are on a device.
precision::Runner runner_of(std::shared_ptr<Session> session, const Program& program, Memory buffers = Memory::Host);
/// For a runner of the flat graph.
std::unique_ptr<Session> session_of(precision::Runner runner, const Graph& graph);

}  // namespace pn::flow
