// An engine in host memory: all that its file holds. It needs no device; runtime.h runs it.
#pragma once

#include <map>

#include "backend/backend.h"
#include "base/mapped_file.h"
#include "runtime/shapes.h"

namespace pn::engine {

class Format1Engine;

/// An extent of an output that only a run can tell.
inline constexpr int64_t kMeasured = -1;

/// What a graph takes and gives. Each extent of an input is a number or a * symbol + b.
struct Signature {
  std::vector<SizedPort> inputs, outputs;
  std::vector<Symbol> symbols;                 // Those that a run measures too.
  std::vector<Condition> conditions;           // On the symbols of the inputs.
  std::vector<OptionalInput> optional_inputs;  // A session has them after `inputs`.

  static Signature of(const Graph& graph);
  /// Whether the inputs' shapes decide it.
  [[nodiscard]] bool knows(const Size& size) const;
  /// The bounds of its inputs, with their typical shapes as `opt`.
  [[nodiscard]] Profile range() const;
  /// At the typical sizes, with kMeasured where they do not tell.
  [[nodiscard]] std::vector<Port> typical_outputs() const;
  PN_FIELDS(inputs, outputs, symbols, conditions, optional_inputs)
};

/// The model compiled for one profile.
struct Variant {
  Signature signature;
  std::shared_ptr<const Plan> plan;
};

/// Why a layer did not go as low as was asked.
struct PrecisionNote {
  std::string node;
  std::string reason;
  PN_FIELDS(node, reason)
};

/// For each input, values that the model takes, where made-up ones may not do. They repeat to fill any shape.
using Examples = std::vector<std::optional<Tensor>>;

struct Engine {
  std::string backend;
  Target target;
  bool allow_tf32 = true;
  std::string route;      // Resolved: building it again gives the same bytes.
  std::string precision;  // As asked for.
  std::string model_hash;
  std::vector<PrecisionNote> precision_notes;
  std::map<std::string, std::string> metadata;  // The model's own.
  std::vector<Variant> variants;                // One for each profile; at least one.
  Examples examples;                            // May be shorter than the inputs.
  /// What other modules store, by name. A reader ignores those that it does not know.
  std::map<std::string, std::string> sections;

  std::shared_ptr<const MappedFile> file;  // What it was read from, if anything.
  /// Set for a file of format 1 with several shapes or a host tail. The only variant is then its main one.
  std::shared_ptr<const Format1Engine> format1;

  /// In a fixed-shape engine, min equals max.
  [[nodiscard]] std::vector<Profile> profiles() const;
  /// These three are the first profile's, at its `opt` shapes. An output may have kMeasured extents.
  [[nodiscard]] std::vector<Port> inputs() const { return typical_ports(variants.front().signature.inputs); }
  [[nodiscard]] std::vector<Port> outputs() const;
  [[nodiscard]] const Plan& plan() const { return *variants.front().plan; }
  [[nodiscard]] std::vector<std::string> output_names() const;
  [[nodiscard]] const std::vector<OptionalInput>& optional_inputs() const {
    return variants.front().signature.optional_inputs;
  }
};

bool is_measured(const Port& output);

/// The same engine always gives the same bytes. One that was read from format 1 gives that file's.
std::string engine_bytes(const Engine& engine);
void save_engine(const Engine& engine, const fs::path& path);

/// A damaged, newer or foreign file each throws its own Error. `name` is for those messages.
Engine parse_engine(std::string_view bytes, std::string_view name);
/// Its weights stay in the mapped file.
Engine read_engine(const fs::path& path);

/// What the header of format 2 holds: 64 hexadecimal digits.
std::string body_checksum(std::string_view body);

}  // namespace pn::engine
