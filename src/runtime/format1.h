// Engines of format 1. One with a single shape and no host tail is read here, and runs like any other. The rest need
// the importer, so src/format1 provides for them, and only the full library has that.
#pragma once

#include <functional>

#include "runtime/engine.h"

namespace pn::engine {

/// Takes the place of a Context's sessions.
class Format1Context {
 public:
  virtual ~Format1Context() = default;
  /// May plan or compile. The rest is for the shapes that were last set.
  virtual void set_shapes(const InputShapes& shapes) = 0;
  virtual Session& session() = 0;
  [[nodiscard]] virtual std::vector<Port> outputs() const = 0;
  /// Waits for the run, and runs any host tail.
  virtual std::vector<Tensor> read_outputs(Stream stream) = 0;
};

using Format1ContextMaker = std::function<std::unique_ptr<Format1Context>(const SessionOptions&)>;

class Format1Engine {
 public:
  virtual ~Format1Engine() = default;
  [[nodiscard]] virtual std::vector<Profile> profiles() const = 0;
  [[nodiscard]] virtual std::vector<Port> outputs() const = 0;
  /// The nodes of its host tail, if it has one.
  [[nodiscard]] virtual std::vector<std::string> host_nodes() const = 0;
  /// How it serves its shapes, in lines for people.
  [[nodiscard]] virtual std::vector<std::string> notes() const = 0;
  /// `engine` is its owner, and must outlive the result.
  [[nodiscard]] virtual Format1ContextMaker load(const Engine& engine, int device) const = 0;
};

/// Shapes that have no plan of their own, and run at the start of the buffers of a larger batch's.
struct PaddedShapes {
  std::vector<Port> inputs, outputs;
  InputShapes planned;
  PN_FIELDS(inputs, outputs, planned)
};

/// What such a file holds beyond the members of Engine.
struct Format1Parts {
  std::vector<Profile> profiles;
  std::string_view main_variant;                                 // In the engine's file.
  std::vector<std::pair<InputShapes, std::string>> differences;  // Of other variants from that.
  std::vector<PaddedShapes> padded;
};

struct RegisterFormat1 {
  /// `complete` sets the engine's `variants` and `format1`.
  explicit RegisterFormat1(void (*complete)(Engine& engine, Format1Parts parts));
};

/// `body` lies in `file`, after its header.
Engine read_format1(std::shared_ptr<const MappedFile> file, std::string_view body);
/// From a variant's ports, and a reader at its plan.
Variant read_format1_variant(const std::vector<Port>& inputs, const std::vector<Port>& outputs, Reader& reader,
                             std::string_view backend);

}  // namespace pn::engine
