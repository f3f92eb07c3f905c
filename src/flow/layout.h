// Where the nodes of one graph go. Its cuts fall into rounds, each as early as it can be, with a block before each
// round and one after the last. Every other node goes into the last block that is in time, and so stays beside its
// readers.
#pragma once

#include <map>

#include "backend/backend.h"
#include "flow/formula.h"

namespace pn::flow {

/// Whether the host must act at this node.
bool is_cut(const Graph& graph, const Node& node, const Backend& backend);

class Layout {
 public:
  /// The graph is tidy, and outlives this.
  Layout(const Graph& graph, const Backend& backend);

  struct Block {
    Graph graph;
    std::vector<ValueId> inputs, outputs;  // In the graph that was cut.
  };

  [[nodiscard]] int rounds() const { return static_cast<int>(cuts_.size()); }
  [[nodiscard]] const std::vector<NodeId>& cuts(int round) const { return cuts_[round]; }
  /// What runs before that round. It has no outputs if there is nothing to do.
  [[nodiscard]] Block block(int round) const;
  /// For what a cut or an output needs: how the host works it out, or null if it does not.
  [[nodiscard]] const Formula* formula(ValueId value) const;

  /// Whether the node's region gets a copy of what makes this operand, and not its value. Weights then stay constants.
  [[nodiscard]] bool is_copied_in(const Node& node, size_t operand) const;
  /// A region of the node, with those copies in place of their inputs. A loop's own condition is true within it.
  [[nodiscard]] Graph region(const Node& node, const op::Region& region) const;

 private:
  class Copier;
  void find_rounds(const Backend& backend);
  void demand(ValueId value, int round, bool steers);
  void place_readers_last();

  const Graph& graph_;
  const Uses uses_;
  std::vector<bool> is_cut_;            // By node.
  std::vector<int> earliest_, placed_;  // By node.
  std::vector<bool> is_fixed_,
      is_exported_;  // By value. What follows from constants alone is made wherever it is read.
  std::vector<std::vector<NodeId>> cuts_, members_;
  std::map<ValueId, int> fixed_demands_;
  std::map<ValueId, Formula> formulas_;
};

}  // namespace pn::flow
