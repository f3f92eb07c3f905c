// The provider's options, which ONNX Runtime keeps among a session's settings.
#pragma once

#include "provider/runtime.h"

namespace pn::provider {

/// Throws Error for an unknown option or a bad value.
on_demand::Recipe read_options(const OrtSessionOptions* session);

}  // namespace pn::provider
