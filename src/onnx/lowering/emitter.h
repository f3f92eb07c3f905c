// Collects the graph behind the values of one lowering.
#pragma once

#include "graph/graph.h"
#include "onnx/lowering/val.h"

namespace pn::importer {

struct Val::State {
  DType type = DType::F32;
  Shape shape;
  std::optional<Tensor> constant;
  std::string name;
  ValueId id = kNone;  // A constant enters the graph only when a node reads it, so the others can be freed.
  NodeId producer = kNone;
  std::optional<Vals> items;
};

/// While one exists, the functions of val.h on its thread work on it.
class Emitter {
 public:
  /// To Run is to lower with every input a constant, so that everything folds.
  enum class Purpose { Compile, Run };

  explicit Emitter(Purpose purpose);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();
  static Emitter& current();

  [[nodiscard]] bool compiles() const { return purpose_ == Purpose::Compile; }
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// The ONNX nodes lowered and the primitives added so far: what unrolling must keep within bounds.
  [[nodiscard]] int64_t effort() const { return effort_; }

  Val add_input(const std::string& name, DType type, const Shape& shape);
  void add_output(const std::string& name, const Val& value);
  /// Names the primitives that follow.
  void begin_node(const std::string& name);
  void end_of_step() { first_of_step_ = static_cast<NodeId>(graph_.nodes.size()); }
  Vals emit(const Op& op, const Vals& operands);
  Graph finish();

 private:
  ValueId id_of(const Val& value);
  [[nodiscard]] Val wrap(ValueId id, NodeId producer) const;
  [[nodiscard]] bool should_fold(const Vals& operands, const TensorType& result) const;
  void add_merged(const op::Map& map, const Vals& operands, const Shape& shape);

  Purpose purpose_;
  Emitter* outer_;
  Graph graph_;
  std::string node_name_;
  NodeId first_of_step_ = 0;
  int64_t effort_ = 0;
};

}  // namespace pn::importer
