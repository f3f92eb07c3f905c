// Lowers the nodes of one ONNX graph, and keeps its named values for as long as they have readers.
#pragma once

#include <unordered_map>

#include "onnx/definition.h"
#include "onnx/lowering/val.h"

namespace pn::importer {

class Scope {
 public:
  /// `graph` is arranged and supported. `outer` is the scope around a subgraph.
  Scope(const GraphDef& graph, const Vals& arguments, const Scope* outer = nullptr);

  /// Lowers every node, and gives the graph's outputs.
  Vals lower_all();

 private:
  void lower(const NodeDef& node);
  /// Frees the values that no node after this one reads.
  void release_inputs(const NodeDef& node);
  [[nodiscard]] const Val* find(const std::string& name) const;

  const GraphDef& graph_;
  const Scope* outer_;
  std::unordered_map<std::string_view, Val> values_;
  std::unordered_map<std::string_view, int64_t> readers_left_;
};

}  // namespace pn::importer
