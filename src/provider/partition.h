// Which nodes Pacenote takes from ONNX Runtime.
#pragma once

#include "provider/runtime.h"

namespace pn::provider {

using Nodes = std::vector<Ort::ConstNode>;

/// Groups of nodes that can each become one engine: no path leaves a group and comes back to it.
std::vector<Nodes> partition(const Ort::ConstGraph& graph);

}  // namespace pn::provider
