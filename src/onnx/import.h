// Reads an ONNX model once, and lowers it to a graph of primitives for any input shapes that it accepts.
#pragma once

#include <filesystem>
#include <map>

#include "graph/graph.h"
#include "onnx/declaration.h"
#include "onnx/ports.h"

namespace pn::importer {

struct ModelDef;
struct ModelFile;

/// The part of a model that an engine of format 1 runs on the host, after its compiled graph, because shapes or control
/// flow there depend on data. Only those files hold one.
class HostTail {
 public:
  HostTail() = default;

  /// Why the model has a tail, as a sentence for the log.
  [[nodiscard]] const std::string& reason() const { return reason_; }
  /// Each node as "name (Operator)".
  [[nodiscard]] std::vector<std::string> node_names() const;
  /// All of the model's outputs, in the model's order. Their shapes are known only after run().
  [[nodiscard]] const std::vector<Declaration>& outputs() const;
  /// Takes all the outputs of the compiled graph, in its order, and gives outputs(). Thread-safe. A result may share
  /// its storage with an argument.
  [[nodiscard]] std::vector<Tensor> run(const std::vector<Tensor>& graph_outputs) const;

  void write(Writer& writer) const;
  static HostTail read(Reader& reader);

 private:
  std::shared_ptr<const ModelDef> definition_;
  std::string reason_;
};

/// Immutable, and cheap to copy. Lowered graphs share its weights.
class Model {
 public:
  /// Only to be assigned to.
  Model() = default;
  /// Also reads external weights, which must lie in the model's folder. Throws Error for a bad file, and lists every
  /// operator that is not supported.
  static Model load(const std::filesystem::path& path);
  /// External weights are looked for in `folder`, and refused if it is empty.
  static Model parse(std::string_view bytes, const std::filesystem::path& folder = {});

  /// Those that the caller must feed.
  [[nodiscard]] const std::vector<Declaration>& inputs() const;
  /// A lowered graph takes them after those.
  [[nodiscard]] const std::vector<OptionalInput>& optional_inputs() const;
  [[nodiscard]] const std::vector<Declaration>& outputs() const;
  /// The model's metadata_props.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }
  /// SHA-256 of the file and its external weights.
  [[nodiscard]] const std::string& hash() const { return hash_; }

  /// With a Cast at each input and output whose type changes, and so with another hash. These two are in ports.cpp.
  [[nodiscard]] Model with_port_types(const PortTypes& types) const;
  /// The name of each node's first output, by the node's name.
  [[nodiscard]] std::map<std::string, std::string> result_names() const;

  /// One shape for each of inputs(); throws Error if one contradicts its declaration. The graph is tidy, and has the
  /// model's inputs and outputs. What could not be proved of open sizes is in its conditions, and the symbols that it
  /// measures take the next free indices. It is valid if those conditions hold at the typical sizes.
  [[nodiscard]] Graph lower(const std::vector<Sizes>& input_shapes) const;
  [[nodiscard]] Graph lower(const std::vector<Shape>& input_shapes) const;
  /// With 1 for each dynamic dimension.
  [[nodiscard]] Graph lower() const;

  /// The whole model with its weights, as dynamic engines of format 1 hold it.
  void write(Writer& writer) const;
  static Model read(Reader& reader);

 private:
  friend class Attempt;
  explicit Model(ModelFile file);

  std::shared_ptr<const ModelDef> definition_;
  std::map<std::string, std::string> metadata_;
  std::string hash_;
};

}  // namespace pn::importer
