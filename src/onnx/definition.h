// An ONNX model as plain data, with its local functions inlined. Engine files store it, so members are only added last.
#pragma once

#include "graph/optional_input.h"
#include "onnx/declaration.h"

namespace pn::importer {

inline constexpr int kMaxNesting = 32;
inline constexpr int64_t kMaxNodes = 1'000'000;
inline constexpr int64_t kMaxRank = 32;
inline constexpr int64_t kNewestOpset = 29;

/// An attribute that the reader gives to a node whose 4-bit weights it has widened to bytes.
inline constexpr const char* kWidenedInputs = "_widened_inputs";

struct GraphDef;

/// A single value is a list of one.
struct Attribute {
  std::string name;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> texts;
  std::vector<Tensor> tensors;
  std::vector<GraphDef> graphs;
  PN_FIELDS(name, integers, reals, texts, tensors, graphs)
};

struct NodeDef {
  std::string name;
  std::string type;                          // "Conv", or "com.microsoft::Gelu" outside the standard domain.
  int64_t opset = 0;                         // The version of its domain.
  std::vector<std::string> inputs, outputs;  // An empty name leaves an optional one out.
  std::vector<Attribute> attributes;
  std::vector<std::string> reads;  // From arrange(): its inputs, and what its subgraphs take from outside.

  /// Such as "node 'stem' (Conv)".
  [[nodiscard]] std::string label() const { return fmt::format("node '{}' ({})", name, type); }
  PN_FIELDS(name, type, opset, inputs, outputs, attributes)
};

struct GraphDef {
  std::vector<std::string> inputs, outputs;
  std::vector<std::pair<std::string, Tensor>> initializers;
  std::vector<NodeDef> nodes;
  std::vector<Declaration> declared_outputs;  // Only hints.

  void write(Writer& writer) const;
  static GraphDef read(Reader& reader);
};

struct ModelDef {
  GraphDef graph;
  std::vector<Declaration> inputs, outputs;
  std::vector<OptionalInput> optional_inputs;  // They follow `inputs` among the graph's.
  PN_FIELDS(graph, inputs, outputs, kAfterFormat1, optional_inputs)
};

/// Puts every graph's nodes in dependency order, drops those that no output needs, and fills in NodeDef::reads.
/// Throws Error for a cycle, and for a value that is written twice or never.
void arrange(ModelDef& model);

/// Drops unused weights, and transposes now each matrix that is only ever read transposed. Otherwise every lowered
/// graph would hold a second copy of a linear layer's weights. `graph` is arranged.
void settle_weights(GraphDef& graph);

/// The element type with this number in ONNX. Throws Error, naming it, for one that is not supported.
DType element_type(int64_t onnx_type);

}  // namespace pn::importer
