// Types for an engine's inputs and outputs, other than its model's.
#pragma once

#include <optional>
#include <vector>

#include "graph/types.h"

namespace pn::importer {

/// Each list is empty, has one entry for all the ports that hold real numbers, or has one for each port. An empty
/// entry keeps the model's type.
struct PortTypes {
  std::vector<std::optional<DType>> inputs, outputs;
};

}  // namespace pn::importer
