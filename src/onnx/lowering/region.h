// Graphs within a node: the branches of an If, and the body of a Loop.
#pragma once

#include "graph/graph.h"
#include "onnx/lowering/val.h"

namespace pn::importer {

struct Body {
  /// Tidy, and with its own conditions. It takes the parameters, and then `captured`.
  Graph graph;
  /// What it reads of the graph around it. Constants and sizes are not among them: it has its own.
  Vals captured;

  /// Whether the size mentions a symbol that one of its nodes defines.
  [[nodiscard]] bool defines_part_of(const Size& size) const;
  /// Those of its conditions that mention no such symbol.
  [[nodiscard]] std::vector<Condition> outer_conditions() const;
  /// Gives up the graph.
  op::Region region() { return {std::make_shared<const Graph>(std::move(graph))}; }
};

/// Runs `lower` on values that stand for the parameters. Its results become the outputs. Apart from constants, no
/// value that it makes may be used afterwards. If it throws, the graph around it is as it was.
Body lower_body(const std::vector<TensorType>& parameters, const std::function<Vals(const Vals&)>& lower);

/// Makes a body's condition one of the graph around it too.
void require_again(Condition condition);

/// Makes both capture the same values in the same order.
void share_captures(Body& a, Body& b);

/// A symbol that is used nowhere else in the model.
Size new_symbol(int64_t low, int64_t high, int64_t typical);

/// Takes the int64 number of the turn and the state. Gives the new state, in the same shapes, then values to collect.
using Turn = std::function<Vals(const Val& turn, const Vals& state)>;

/// The last state, then each collected value stacked on a new first axis. A few turns are unrolled, and more become a
/// Loop. `turns` is not the number 0.
Vals iterate(const Size& turns, Vals state, const Turn& turn);

}  // namespace pn::importer
