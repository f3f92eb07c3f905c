// What the steps of the choice of precision know about a graph.
#pragma once

#include "graph/graph.h"
#include "precision/statistics.h"

namespace pn::precision {

/// Conv, ConvTranspose, both MatMuls and Attention: the nodes that have a type to multiply in.
bool is_layer(const Node& node);
/// How many of a layer's first inputs it multiplies. A bias or a mask follows them.
size_t factor_count(const Node& layer);
/// At the typical sizes.
int64_t multiply_adds(const Graph& graph, const Node& layer);
inline bool is_eight_bit(DType type) { return size_of(type) == 1; }

struct Layer {
  NodeId node = kNone;
  int64_t multiply_adds = 0;
  DType type = DType::F32;
  std::string reason;  // Why the type is higher than was asked.
};

/// A view shares its input's storage, so storage is chosen for the value that owns the memory.
class Owners {
 public:
  explicit Owners(const Graph& graph);
  ValueId operator[](ValueId value) const { return owners_[value]; }

  struct Read {
    NodeId node;
    size_t operand;
  };
  /// The reads of an owner and its views, by nodes that are no views.
  [[nodiscard]] const std::vector<Read>& reads(ValueId owner) const { return reads_[owner]; }
  /// Whether the owner or one of its views is an input or output of the graph, whose type is fixed.
  [[nodiscard]] bool is_terminal(ValueId owner) const { return is_terminal_[owner]; }

 private:
  std::vector<ValueId> owners_;
  std::vector<std::vector<Read>> reads_;
  std::vector<bool> is_terminal_;
};

/// Gives each view the storage of its input.
void relabel_views(Graph& graph);

/// By ValueId, with null where nothing was measured.
using Measurements = std::vector<const Statistics*>;

}  // namespace pn::precision
