// An engine in host memory: all that its file holds. It needs no device; runtime.h runs it.
#pragma once

#include <map>

#include "backend/backend.h"
#include "base/files.h"
#include "engine/shapes.h"

namespace pn::engine {

/// The model compiled for one set of input shapes.
struct Variant {
  std::vector<Port> inputs;
  std::vector<Port> outputs;  // The plan's. They are the model's unless there is a tail.
  std::shared_ptr<const Plan> plan;
  std::optional<importer::HostTail> tail;
};

/// Variants for further shapes. They repeat the main variant's weights, so each is kept as its difference from that.
struct PackedVariants {
  std::shared_ptr<const std::string> base;  // The main variant, as it was first stored.
  std::vector<std::pair<InputShapes, std::string>> differences;
};

/// Shapes that have no plan of their own, and run at the start of the buffers of a larger batch's.
struct PaddedShapes {
  std::vector<Port> inputs, outputs;
  InputShapes planned;
  PN_FIELDS(inputs, outputs, planned)
};

/// Why a layer did not go as low as was asked.
struct PrecisionNote {
  std::string node;
  std::string reason;
  PN_FIELDS(node, reason)
};

struct Engine {
  std::string backend;
  Target target;
  bool allow_tf32 = true;
  std::string route;      // Resolved: building it again gives the same bytes.
  std::string precision;  // As asked for.
  std::string model_hash;
  std::vector<PrecisionNote> precision_notes;
  std::map<std::string, std::string> metadata;  // The model's own.
  std::vector<Profile> profiles;                // At least one. In a fixed-shape engine, min equals max.
  Variant variant;                              // For the first profile's `opt`.
  PackedVariants prebuilt;
  std::vector<PaddedShapes> padded;
  /// What other modules store, by name. A reader ignores those that it does not know.
  std::map<std::string, std::string> sections;

  [[nodiscard]] const Variant& main() const { return variant; }
  /// The model's outputs, whether or not there is a tail.
  [[nodiscard]] std::vector<std::string> output_names() const;

  void add_prebuilt(const Variant& other);
  /// Nothing if the engine holds no plan for exactly these shapes.
  [[nodiscard]] std::optional<Variant> find_variant(const InputShapes& shapes) const;
};

/// The same engine always gives the same bytes.
std::string engine_bytes(const Engine& engine);
void save_engine(const Engine& engine, const fs::path& path);

/// A damaged, newer or foreign file each throws its own Error. `name` is for those messages.
Engine parse_engine(std::string_view bytes, std::string_view name);
Engine read_engine(const fs::path& path);

}  // namespace pn::engine
