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

/// The part of a model whose shapes or control flow depend on data: what follows NonZero, NonMaxSuppression, or a
/// shape, trip count or condition that is known only at run time. It runs on the host, after the compiled graph.
class HostTail {
 public:
  HostTail() = default;
  HostTail(std::shared_ptr<const ModelDef> definition, std::string reason);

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

struct Lowered {
  /// Tidy and valid, with the model's inputs. Its outputs are the model's or, if there is a tail, what the tail reads.
  Graph graph;
  std::optional<HostTail> tail;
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

  /// Those that the caller must feed: an input that has an initializer is a constant.
  [[nodiscard]] const std::vector<Declaration>& inputs() const;
  [[nodiscard]] const std::vector<Declaration>& outputs() const;
  /// The model's metadata_props.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }
  /// SHA-256 of the file and its external weights.
  [[nodiscard]] const std::string& hash() const { return hash_; }

  /// With a Cast at each input and output whose type changes, and so with another hash. These two are in ports.cpp.
  [[nodiscard]] Model with_port_types(const PortTypes& types) const;
  /// The name of each node's first output, by the node's name.
  [[nodiscard]] std::map<std::string, std::string> result_names() const;

  /// One shape for each of inputs(); throws Error if one contradicts its declaration.
  [[nodiscard]] Lowered lower(const std::vector<Shape>& input_shapes) const;
  /// With 1 for each dynamic dimension.
  [[nodiscard]] Lowered lower() const;

  /// The whole model with its weights, so that an engine can lower it again for other shapes.
  void write(Writer& writer) const;
  static Model read(Reader& reader);

 private:
  explicit Model(ModelFile file);

  std::shared_ptr<const ModelDef> definition_;
  std::map<std::string, std::string> metadata_;
  std::string hash_;
};

/// The whole model, tail included, by the reference evaluator.
std::vector<Tensor> evaluate(const Lowered& lowered, const std::vector<Tensor>& inputs);

}  // namespace pn::importer
