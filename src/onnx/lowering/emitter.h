// Collects the graph behind the values of one lowering.
#pragma once

#include <map>
#include <unordered_set>

#include "graph/graph.h"
#include "onnx/lowering/elements.h"
#include "onnx/lowering/val.h"

namespace pn::importer {

struct Val::State {
  DType type = DType::F32;
  Sizes shape;
  std::optional<Tensor> constant;
  std::string name;
  /// Where it stands, and in the graph of which Emitter. Constants and sizes enter a graph only when a node reads them.
  ValueId id = kNone;
  int64_t home = 0;
  NodeId producer = kNone;
  std::optional<Vals> items;
  Elements elements;  // Of a small tensor that is not constant, once they are asked for.
  Bounds bounds;
  std::string identity;  // Equal for tensors that nodes compute alike.
  // What it is made from, where its shape is open (shortcuts.cpp).
  std::optional<View> lattice;
  Val repeated;
  Vals index_parts;  // Stacked on its last axis.
  std::optional<PackedWeights> packed;
};

/// While one exists, the functions of val.h on its thread work on it.
class Emitter {
 public:
  /// To Run is to lower with every input a constant, so that everything folds.
  enum class Purpose { Compile, Run };
  enum class Check : bool { No, Yes };

  explicit Emitter(Purpose purpose, int32_t first_free_symbol = 0);
  /// For a region of the graph of `outer`. A value from outside becomes an input when it is first read.
  explicit Emitter(Emitter* outer);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();
  static Emitter& current();

  [[nodiscard]] bool compiles() const { return shared_->purpose == Purpose::Compile; }
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// The ONNX nodes lowered and the primitives added so far, in all regions: what unrolling must keep within bounds.
  [[nodiscard]] int64_t effort() const { return shared_->effort; }
  /// The values from outside, in the order of the inputs that stand for them.
  [[nodiscard]] const Vals& captured() const { return captured_; }

  Val add_input(const std::string& name, DType type, const Sizes& shape);
  void add_output(const std::string& name, const Val& value);
  /// Names the primitives that follow, and the node in conditions.
  void begin_node(const std::string& name, const std::string& type = {});
  void end_of_step() { first_of_step_ = static_cast<NodeId>(graph_.nodes.size()); }
  Vals emit(const Op& op, const Vals& operands, Check check = Check::Yes);
  /// Its reason continues "node 'x' needs ".
  void add_condition(Condition condition);
  Graph finish();

  /// A number if the bounds are equal. `typical` is moved inside them.
  Size new_symbol(int64_t low, int64_t high, int64_t typical);
  /// Whether it mentions a symbol that the inputs' shapes do not give.
  [[nodiscard]] bool depends_on_data(const Size& size) const;
  /// Element `index` of a small tensor.
  Element element_of(const Val& value, int64_t index);
  /// The same as a size. If it depends on data, it is measured, and may then be neither negative nor above `limit`.
  Size measure(const Val& value, int64_t index, const std::optional<Size>& limit, std::optional<int64_t> typical);

 private:
  /// What a graph has in common with its regions.
  struct Shared {
    Purpose purpose;
    int32_t first_measured_symbol = 0, next_symbol = 0;
    int64_t effort = 0;
    int64_t emitters = 0;
    ElementTracker tracker;
  };

  ValueId id_of(const Val& value);
  std::string identity_of(const Op& op, const Vals& operands);
  ValueId add_sizes(const Val::State& sizes);
  [[nodiscard]] Val wrap(ValueId id, NodeId producer) const;
  [[nodiscard]] bool should_fold(const Op& op, const Vals& operands, const TensorType& result) const;
  std::vector<TensorType> result_types(const Op& op, const Vals& operands, Check check);
  Elements elements_after(const Op& op, const Vals& operands, const TensorType& result);
  Vals add_node(const Op& op, const Vals& operands, const Sizes& shape);
  op::Map merged_map(const op::Map& map, const Vals& operands, const Sizes& shape, std::vector<ValueId>& inputs);
  // shortcuts.cpp
  static Val shortcut(const Op& op, const Vals& operands, const Sizes& shape);
  static void note_structure(const Op& op, const Vals& operands, Val::State& result);

  std::shared_ptr<Shared> shared_;
  int64_t number_ = ++shared_->emitters;
  Emitter* previous_;
  const Emitter* outer_ = nullptr;
  Graph graph_;
  std::string node_name_, node_type_;
  NodeId first_of_step_ = 0;
  Vals captured_;
  /// Values that belong to no graph or to another. The weak key lets a constant that nothing reads any more be freed.
  std::map<std::weak_ptr<Val::State>, ValueId, std::owner_less<>> visitors_;
  std::unordered_map<std::string, ValueId> sizes_as_data_;
  std::unordered_map<std::string, Size> measured_;  // By Element::identity.
  std::unordered_set<std::string> stated_conditions_;
};

}  // namespace pn::importer
