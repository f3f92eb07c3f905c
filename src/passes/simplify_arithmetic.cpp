// Identities that hold in floating point. Nothing is reassociated and no division becomes a product, because a Floor or
// a Cast further on would turn the last bit into a whole step.
#include <cmath>
#include <cstring>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kSimplifyArithmetic({.name = "simplify_arithmetic",
                                .help = "Remove arithmetic that does nothing, such as x * 1 and x + 0."});

bool is_uniform(const Tensor& tensor) {
  const int size = size_of(tensor.type());
  return tensor.count() > 0 && std::memcmp(tensor.data(), tensor.data() + size, tensor.byte_size() - size) == 0;
}

/// A Map broadcasts by itself, so it can read an operand before it was repeated.
ValueId unrepeated(Rewriter& graph, ValueId operand) {
  if (const Node* repeat = graph.made_by<op::Broadcast>(operand)) return repeat->inputs[0];
  const Tensor* tensor = graph.constant(operand);
  if (!tensor || tensor->shape().empty() || !is_uniform(*tensor)) return operand;
  return graph.add_constant(Tensor::from_bytes(tensor->type(), {}, tensor->bytes().substr(0, size_of(tensor->type()))));
}

ValueId simplify_power(Rewriter& graph, ValueId x, double exponent) {
  if (exponent == 1) return x;
  if (!is_float(graph[x].logical_type())) return kNone;
  if (exponent == 2) return graph.apply(Fn::Mul, {x, x});
  return exponent == 0.5 ? graph.apply(Fn::Sqrt, {x}) : kNone;
}

/// For function(x, number).
ValueId simplify_with_number(Rewriter& graph, Fn function, ValueId x, double number) {
  switch (function) {
    case Fn::Add:
    case Fn::Sub:
      return number == 0 ? x : kNone;
    case Fn::Mul:
    case Fn::Div:
      return number == 1 ? x : kNone;
    case Fn::And:
    case Fn::Or:
      return graph[x].type == DType::Bool && (number != 0) == (function == Fn::And) ? x : kNone;
    case Fn::Min:
      return number == INFINITY ? x : kNone;
    case Fn::Max:
      if (number == -INFINITY) return x;
      return number == 0 && is_float(graph[x].logical_type()) ? graph.apply(Fn::Relu, {x}) : kNone;
    case Fn::Pow:
      return simplify_power(graph, x, number);
    default:
      return kNone;
  }
}

/// The result may lack axes that only a dropped operand had.
ValueId simplify_function(Rewriter& graph, const Node& node, Fn function) {
  std::vector<ValueId> operands = node.inputs;
  for (ValueId& operand : operands) operand = unrepeated(graph, operand);
  if (commutes(function) && graph.constant(operands[0]) && !graph.constant(operands[1]))
    std::swap(operands[0], operands[1]);
  if (operands != node.inputs) return graph.add(node.op, operands);

  const auto single = [&](ValueId value) { return graph.constant(value) && graph[value].count() == 1; };
  if (function == Fn::Cast && graph[operands[0]].logical_type() == graph[node.outputs[0]].logical_type()) {
    return operands[0];
  }
  if (function == Fn::Relu && graph.made_by(operands[0], Fn::Relu)) return operands[0];
  if (function == Fn::Select && single(operands[0])) return operands[graph.constant(operands[0])->integer(0) ? 1 : 2];
  if (operands.size() != 2 || !single(operands[1])) return kNone;
  return simplify_with_number(graph, function, operands[0], graph.constant(operands[1])->real(0));
}

ValueId simplify_map(Rewriter& graph, const Node& node) {
  const Fn function = function_of(node);
  const ValueId result = function == Fn::Input ? kNone : simplify_function(graph, node, function);
  return result == kNone ? kNone : graph.broadcast(result, graph.shape(node.outputs[0]));
}

}  // namespace

bool simplify_arithmetic(Graph& graph, Choices& choices) {
  return choices.on(kSimplifyArithmetic) && Rewriter::sweep(graph, "simple", simplify_map);
}

}  // namespace pn::passes
