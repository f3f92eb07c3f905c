// What a timed run prints and exports, in trtexec's formats.
#pragma once

#include "accuracy/gate.h"
#include "cli/flags.h"
#include "runtime/timing.h"

namespace pn::cli {

/// Throws Error now for a malformed report flag or an export that could not be written.
void check_report_flags(const Arguments& arguments);

/// Each of these does what the flags ask, which may be nothing.
void report_layers(const Arguments& arguments, const engine::Engine& engine);
void report_times(const Arguments& arguments, const std::vector<engine::TimedRun>& runs);
void report_profile(const Arguments& arguments, engine::Context& context, size_t timed_runs);
void report_outputs(const Arguments& arguments, engine::Context& context, const std::vector<Tensor>& inputs);

/// The file that a parent tuner reads after each trial.
void write_tuning_result(const Arguments& arguments, const accuracy::Verdict& verdict, double ms);

/// Why a step's type is above the one asked for. May be empty.
std::string precision_reason(const engine::Engine& engine, const StepInfo& step);

}  // namespace pn::cli
