// From ONNX Runtime's graph back to an ONNX file.
#pragma once

#include "provider/runtime.h"

namespace pn::provider {

/// The file of `graph`, with the inputs and outputs of `fused`, in the cache's folder for that content.
fs::path cached_model_file(const Ort::ConstGraph& graph, const Ort::ConstNode& fused);

}  // namespace pn::provider
