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
  std::vector<Variant> variants;                // The first is for the first profile's `opt`.
  /// What other modules store, by name. A reader ignores those that it does not know.
  std::map<std::string, std::string> sections;

  [[nodiscard]] const Variant& main() const { return variants.front(); }
  /// The model's outputs, whether or not there is a tail.
  [[nodiscard]] std::vector<std::string> output_names() const;
};

/// The same engine always gives the same bytes.
std::string engine_bytes(const Engine& engine);
void save_engine(const Engine& engine, const fs::path& path);

/// A damaged, newer or foreign file each throws its own Error. `name` is for those messages.
Engine parse_engine(std::string_view bytes, std::string_view name);
Engine read_engine(const fs::path& path);

}  // namespace pn::engine
