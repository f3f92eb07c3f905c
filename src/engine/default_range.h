// The range of shapes that a model gets when the user sets none.
#pragma once

#include "onnx/import.h"
#include "runtime/shapes.h"

namespace pn::engine {

/// By each open dimension's role, the model's metadata, and `seen`, the shapes of the user's samples. It is narrowed
/// until checking its top end takes seconds, but never so far as to leave a sample out.
Graph lower_over_default_range(const importer::Model& model, const std::vector<InputShapes>& seen);

/// For an exact engine: the shapes of the first sample or else the picture size in Ultralytics' metadata. Inputs of
/// which neither tells are left out.
NamedShapes hinted_shapes(const importer::Model& model, const std::vector<InputShapes>& seen);

/// With the shapes in any error's message.
Graph lower_profile(const importer::Model& model, const Profile& profile);

}  // namespace pn::engine
