// A model as seen from outside: all that samples, gates and image pipelines know of it.
#pragma once

#include <utility>

#include "graph/types.h"

namespace pn::vision {

struct Interface {
  std::vector<Port> inputs, outputs;
  std::vector<std::pair<std::string, std::string>> metadata;  // ONNX's metadata_props.

  /// Empty if the key is absent.
  [[nodiscard]] std::string_view find(std::string_view key) const;
  void set(std::string_view key, std::string value);
};

/// What the user says of an image model. Anything left empty is inferred.
struct ImageOptions {
  std::string preprocess;   // --preprocess: see Preprocessing::apply.
  std::string head;         // --head: the name of a HeadKind, or "none".
  std::string class_names;  // --classNames: a file, or names separated by commas.
};

/// Writes the preprocessing, head and class names into the metadata, so that an engine which keeps its model's
/// metadata is deployed as it was calibrated. Call it before making samples or a gate.
void record_image_settings(Interface& model, const ImageOptions& options);

/// By label: those recorded, else Ultralytics' own. Empty if there are none.
std::vector<std::string> class_names_of(const Interface& model);

}  // namespace pn::vision
