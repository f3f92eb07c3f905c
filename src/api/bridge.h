// Between the public types and the compiler's own.
#pragma once

#include "api/running/bridge.h"
#include "engine/builder.h"
#include "pacenote/build.h"

namespace pn::api {

engine::BuildOptions build_options(const fs::path& model, const pacenote::BuilderConfig& config,
                                   pacenote::Precision fallback);

}  // namespace pn::api
