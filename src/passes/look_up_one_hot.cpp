// JAX and TensorFlow write an embedding as one_hot(ids) W. That is a row of W, or zeros for an id that has none.
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kLookUpOneHot({.name = "cpu:look_up_one_hot",
                          .help = "Replace a one-hot matrix times constant weights with a look-up of their rows."});

/// Whether it holds 0, 1, ..., count - 1 along its last axis, and has no other.
bool counts_up_to(const Tensor* numbers, int64_t count) {
  if (!numbers || numbers->count() != count || numbers->shape().empty() || numbers->shape().back() != count)
    return false;
  for (int64_t i = 0; i < count; ++i) {
    if (numbers->integer(i) != i) return false;
  }
  return true;
}

/// The integers [..., 1] of which `value` is the one-hot form, or kNone.
ValueId one_hot_ids(const Rewriter& graph, ValueId value, int64_t classes) {
  const Node* cast = graph.made_by(value, Fn::Cast);
  const Node* equal = cast ? graph.made_by(cast->inputs[0], Fn::Equal) : nullptr;
  for (int side = 0; equal && side < 2; ++side) {
    const ValueId ids = equal->inputs[side];
    Sizes shape = graph.shape(value);
    shape.back() = 1;
    if ((graph[ids].type == DType::I32 || graph[ids].type == DType::I64) && graph.shape(ids) == shape &&
        counts_up_to(graph.constant(equal->inputs[1 - side]), classes)) {
      return ids;
    }
  }
  return kNone;
}

ValueId rows_of(Rewriter& graph, const Tensor& weights, ValueId ids) {
  const int64_t classes = weights.shape()[0];
  Tensor table(DType::F32, {classes + 1, weights.shape()[1]});
  std::copy_n(weights.data(), weights.byte_size(), table.data());
  const DType type = graph[ids].type;
  const Sizes shape = graph.shape(ids);
  ids = graph.reshape(ids, Sizes(shape.begin(), shape.end() - 1));
  // Both -1 and `classes` name the last row.
  ids = graph.apply(Fn::Max, {ids, graph.add_scalar(-1, type)});
  ids = graph.apply(Fn::Min, {ids, graph.add_scalar(static_cast<double>(classes), type)});
  return graph.add(op::Gather{0}, {graph.add_constant(table), ids});
}

}  // namespace

bool look_up_one_hot(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "rows", [&](Rewriter& rewriter, const Node& node) {
    const Tensor* weights = node.as<op::MatMul>() ? rewriter.constant(node.inputs[1]) : nullptr;
    if (!weights || weights->type() != DType::F32 || weights->shape().size() != 2) return kNone;
    const ValueId ids = one_hot_ids(rewriter, node.inputs[0], weights->shape()[0]);
    // Zero times an infinite weight would reach every row.
    const auto is_finite = [](float weight) { return std::isfinite(weight); };
    if (ids == kNone || !std::ranges::all_of(weights->as<float>(), is_finite) || !choices.on(kLookUpOneHot))
      return kNone;
    return rows_of(rewriter, *weights, ids);
  });
}

}  // namespace pn::passes
