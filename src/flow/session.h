#pragma once

#include "backend/accelerator.h"
#include "flow/script.h"

namespace pn::flow {

/// One Session over those of a script's blocks. `transfers` is null if they work in host memory.
std::unique_ptr<Session> join_sessions(std::shared_ptr<const Script> script,
                                       std::vector<std::unique_ptr<Session>> blocks,
                                       std::unique_ptr<Transfers> transfers);

}  // namespace pn::flow
