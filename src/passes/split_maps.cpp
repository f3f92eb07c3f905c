// Gives each function of a Map a node of its own, so that patterns look the same however the model spelled them.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

/// What lay in a register must not be rounded now that it has a value of its own.
DType register_type(DType type) { return is_float(type) && type != DType::F64 ? DType::F32 : type; }

ValueId constant_of(Rewriter& graph, const Instruction& step) {
  Tensor tensor(register_type(step.type), {});
  if (is_float(step.type)) {
    tensor.set_real(0, step.real);
  } else {
    tensor.set_integer(0, step.integer);
  }
  return graph.add_constant(std::move(tensor));
}

ValueId split_map(Rewriter& graph, const Node& node) {
  const auto* map = node.as<op::Map>();
  if (!map || function_of(node) != Fn::Input) return kNone;
  std::vector<ValueId> results;
  for (const Instruction& step : map->expr.code) {
    if (arity_of(step.function) == 0) {
      results.push_back(step.function == Fn::Input ? node.inputs[step.integer] : constant_of(graph, step));
      continue;
    }
    Instruction alone = step;
    if (step.function != Fn::Cast && step.function != Fn::Quantize && &step != &map->expr.code.back()) {
      alone.type = register_type(step.type);
    }
    Expr expr;
    std::vector<ValueId> operands;
    for (int i = 0; i < arity_of(step.function); ++i) {
      operands.push_back(results[step.operands[i]]);
      alone.operands[i] = expr.input(i, graph[operands.back()].logical_type());
    }
    expr.code.push_back(alone);
    results.push_back(graph.add(op::Map{std::move(expr)}, std::move(operands)));
  }
  return graph.broadcast(results.back(), graph.shape(node.outputs[0]));
}

}  // namespace

bool split_maps(Graph& graph, Choices& /*choices*/) { return Rewriter::sweep(graph, "part", split_map); }

}  // namespace pn::passes
