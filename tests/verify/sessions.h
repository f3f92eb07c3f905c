// The ways in which the harness runs a session.
#pragma once

#include "backend/accelerator.h"
#include "flow/program.h"
#include "precision/calibration.h"

namespace pn::test {

std::vector<Tensor> run_session(Session& session, const flow::Program& program, const precision::Sample& sample);

/// Runs on the caller's device memory. NaNs lie beyond each tensor and in the outputs, where a session's own buffers
/// have zeros. An output of a measured size is read afterwards.
std::vector<Tensor> run_on_lent_memory(Session& session, Transfers& transfers, const flow::Program& program,
                                       const precision::Sample& sample);

}  // namespace pn::test
