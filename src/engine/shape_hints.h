// Shapes for dynamic inputs that the user left unset.
#pragma once

#include "engine/builder.h"

namespace pn::engine {

/// The options' shapes. If they set none: for each dynamic input, the shape of the first array in the data or
/// the picture size in Ultralytics' metadata, at a batch of 1.
NamedShapes with_hinted_shapes(const importer::Model& model, const BuildOptions& options);

}  // namespace pn::engine
