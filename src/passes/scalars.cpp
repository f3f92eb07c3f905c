#include "passes/scalars.h"

#include <cmath>

namespace pn::passes {

std::optional<WithScalar> with_scalar(const Rewriter& graph, ValueId value, Fn function) {
  const Node* node = graph.made_by(value, function);
  if (!node) return std::nullopt;
  for (int side = 0; side < (commutes(function) ? 2 : 1); ++side) {
    const ValueId operand = node->inputs[side];
    const auto number = graph.scalar(node->inputs[1 - side]);
    if (number && graph.shape(operand) == graph.shape(value)) return WithScalar{operand, *number};
  }
  return std::nullopt;
}

std::optional<WithScalar> as_scaled(const Rewriter& graph, ValueId value) {
  std::optional<WithScalar> scaled = with_scalar(graph, value, Fn::Mul);
  if (const auto divided = with_scalar(graph, value, Fn::Div)) scaled = {divided->operand, 1 / divided->number};
  if (const Node* negation = graph.made_by(value, Fn::Neg); negation && is_float(graph[value].logical_type())) {
    scaled = {negation->inputs[0], -1};
  }
  return scaled && std::isfinite(scaled->number) ? scaled : std::nullopt;
}

bool is_about(double written, double exact) {
  return written == exact || (std::isfinite(exact) && std::abs(written - exact) <= 1e-5 * std::abs(exact));
}

}  // namespace pn::passes
