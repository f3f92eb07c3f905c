// Our own compiler, as the tuner sees a builder.
#pragma once

#include "engine/builder.h"
#include "tune/builder.h"

namespace pn::api {

/// Its candidates must not outlive it.
std::unique_ptr<tune::Builder> tuning_builder(engine::BuildOptions options);

}  // namespace pn::api
