// trtexec's rules for working out ranges of shapes from what the user gave.
#pragma once

#include "onnx/declaration.h"
#include "runtime/shapes.h"

namespace pn::engine {

struct NamedProfile {
  NamedShapes min, opt, max;
};

/// At least one profile. An input with no range takes its shape from `run_shapes`, else from the model, where a
/// dynamic dimension becomes 1.
std::vector<Profile> resolve_profiles(const std::vector<importer::Declaration>& inputs,
                                      const std::vector<NamedProfile>& profiles, const NamedShapes& run_shapes);

}  // namespace pn::engine
