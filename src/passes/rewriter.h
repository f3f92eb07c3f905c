// What passes are written with: a sweep that offers each node to a rule, and questions about the graph that stay true
// while it changes. Where sizes are open, `==` and surely_less() are proofs, and a rule needs one for all that it
// relies on. It must also hold for a tensor that turns out empty.
#pragma once

#include <functional>

#include "graph/graph.h"
#include "route/choices.h"

namespace pn::passes {

class Rewriter {
 public:
  /// Gives the value that replaces the node's first output, or kNone. What it adds and does not use is dropped.
  using Rule = std::function<ValueId(Rewriter&, const Node&)>;

  /// Offers the rule every live node after its operands, including the nodes that the rule itself adds.
  /// `tag` goes into the names of new values. Returns whether the graph needs tidying.
  static bool sweep(Graph& graph, std::string_view tag, const Rule& rule);

  const Value& operator[](ValueId value) const { return graph_[value]; }
  [[nodiscard]] const Sizes& shape(ValueId value) const { return graph_[value].shape; }
  /// Null for an input or a constant.
  [[nodiscard]] const Node* producer(ValueId value) const;
  /// The producer, if it is that primitive.
  template <class Primitive>
  [[nodiscard]] const Node* made_by(ValueId value) const {
    const Node* node = producer(value);
    return node && node->as<Primitive>() ? node : nullptr;
  }
  /// The producer, if it is a Map of just that function.
  [[nodiscard]] const Node* made_by(ValueId value, Fn function) const;
  /// How many operands and graph outputs are this value.
  [[nodiscard]] int64_t uses(ValueId value) const { return size_t(value) < uses_.size() ? uses_[value] : 0; }
  [[nodiscard]] bool used_once(ValueId value) const { return uses(value) == 1; }
  /// Null unless the value is a plain constant.
  [[nodiscard]] const Tensor* constant(ValueId value) const;
  /// The number in a float constant of one element.
  [[nodiscard]] std::optional<double> scalar(ValueId value) const;

  /// The Count whose elements the value holds, in any shape.
  [[nodiscard]] const op::Count* counted(ValueId value) const;

  /// Without a name, the node is named after the one being rewritten.
  ValueId add(Op op, std::vector<ValueId> operands, const std::string& name = {});
  ValueId apply(Fn function, const std::vector<ValueId>& operands);
  ValueId add_constant(Tensor tensor);
  ValueId add_scalar(double value, DType type = DType::F32) { return add_constant(Tensor::filled(type, {}, value)); }
  /// A part of a plain constant, along its last axis.
  ValueId columns_of(ValueId constant, const Size& first, const Size& count);
  /// These add nothing where the value already has that form.
  ValueId reshape(ValueId value, Sizes to);
  ValueId broadcast(ValueId value, Sizes to);
  ValueId cast(ValueId value, DType type);
  /// For what a rule replaces besides its node's first output.
  void replace(ValueId old_value, ValueId new_value);

 private:
  Rewriter(Graph& graph, std::string_view tag);
  void visit(NodeId id, const Rule& rule);
  ValueId adopt(ValueId result, const std::string& name);
  [[nodiscard]] ValueId resolved(ValueId value) const;
  [[nodiscard]] bool is_live(const Node& node) const;
  void add_uses(ValueId value, int64_t change);

  Graph& graph_;
  std::string_view tag_;
  std::vector<NodeId> producers_;
  std::vector<int64_t> uses_;
  std::vector<ValueId> replacements_;
  const Node* current_ = nullptr;
  ValueId first_new_value_ = 0;
  bool changed_ = false;
};

/// The function of a Map that applies just one to its inputs, in their order. Else Fn::Input.
Fn function_of(const Node& node);

bool commutes(Fn function);

/// Conv, ConvTranspose or either MatMul.
bool is_product(const Node& node);

/// A route that gives a layer a tactic counts on that layer.
bool has_tactic(const std::string& layer, Choices& choices);

/// {0, 1, ..., rank - 1}
Shape identity_order(int64_t rank);
Shape inverse_order(const Shape& order);
/// With leading axes of extent 1, as broadcasting sees it.
Sizes with_rank(Sizes shape, int64_t rank);

}  // namespace pn::passes
