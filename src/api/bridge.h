// Between the public types and the compiler's own.
#pragma once

#include "api/running/bridge.h"
#include "engine/builder.h"
#include "pacenote/build.h"
#include "tune/sweep.h"

namespace pn::api {

engine::BuildOptions build_options(const fs::path& model, const pacenote::BuilderConfig& config,
                                   pacenote::Precision fallback);
accuracy::GateOptions gate_options(const pacenote::AccuracyBudget& budget);
/// Without the engine's file, the pins and the callbacks.
tune::SweepOptions sweep_options(const pacenote::TuneOptions& options);

}  // namespace pn::api
