// Turns a graph into a program, node by node. The files in steps/ each lower a family of primitives through it.
#pragma once

#include <functional>

#include "cpu/lower/layout.h"
#include "cpu/runtime/isa.h"

namespace pn::cpu {

/// What a step reports about itself, beyond its nodes and bytes.
struct StepLabel {
  std::string tactic;
  DType type = DType::F32;
  Size multiply_adds;
};

class Lowering {
 public:
  Lowering(const Graph& source, const InstructionSet& target, Decisions& decided);
  Program run();

  /// Where a value lies. A constant in a type that the kernels cannot read comes as FP32.
  Operand input(ValueId value);
  /// Where the present node writes a value.
  Operand output(ValueId value);
  /// The same, if `usable` says so; else a temporary in `order`, which is copied there after the node.
  Operand output(ValueId value, const Shape& order, const std::function<bool(const View&)>& usable);
  Operand dense_output(ValueId value);
  /// Says that the present node leaves a value there.
  void place(ValueId value, Operand operand) { operands_[value] = std::move(operand); }

  Operand constant(const Tensor& tensor);
  /// Whether it holds the same numbers in every run.
  [[nodiscard]] bool is_constant(const Operand& operand) const;
  Operand temporary(const Sizes& shape, const Shape& order, const Format& format);
  Operand workspace(const Size& bytes) { return temporary(Sizes(1, bytes), {0}, {DType::U8}); }
  /// A copy in a new temporary.
  Operand copied(const Operand& operand, const Shape& order, const Format& format);
  /// Row-major, by a copy if need be.
  Operand dense(const Operand& operand);

  /// These two are for a step to keep, and to bind.
  Array array(const Operand& operand) { return {program_.table, operand}; }
  Numbers numbers(const Sizes& sizes) { return {program_.table, sizes}; }
  std::vector<Array> arrays(const std::vector<Operand>& operands);

  /// `touched` are the operands that the step reads or writes in a run; unset ones are skipped.
  void emit(const StepLabel& label, std::unique_ptr<Step> step, const std::vector<Operand>& touched);

  [[nodiscard]] const Uses& uses() const { return uses_; }
  [[nodiscard]] int threads() const { return program_.threads(); }
  [[nodiscard]] int64_t lanes() const { return isa.kernels.tiles.lanes; }

  const Graph& graph;
  const InstructionSet& isa;
  Decisions& decisions;

 private:
  void lower_node(const Node& node, const Epilogue& epilogue);
  void lower_view(const Node& node);

  Uses uses_;
  Program program_;
  Layout layout_;
  std::vector<Operand> operands_;
  std::vector<std::string> present_nodes_;
  std::vector<std::pair<Operand, Operand>> pending_copies_;
};

// Each of these returns false, having emitted nothing, if the node's types or shapes are beyond it.
bool lower_look_up(Lowering& lowering, const Node& node);
bool lower_map(Lowering& lowering, const Node& node);
/// Concat, Pad and Upsample.
bool lower_movement(Lowering& lowering, const Node& node);
/// Gather, GatherElements and Scatter.
bool lower_indexing(Lowering& lowering, const Node& node);
/// Softmax, Normalize, Reduce and Accumulate.
bool lower_lines(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result);
/// Suppress and PickBoxes.
bool lower_boxes(Lowering& lowering, const Node& node);
/// Count and Positions.
bool lower_counting(Lowering& lowering, const Node& node);
bool lower_recurrent(Lowering& lowering, const Node& node);
/// TopK and ArgExtreme.
bool lower_selection(Lowering& lowering, const Node& node);
/// Conv, ConvTranspose and MatMul.
bool lower_product(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result);
/// PackedMatMul, and a MatMul of few rows with FP16 weights.
bool lower_stored_product(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result);
bool lower_append(Lowering& lowering, const Node& node);
bool lower_pool(Lowering& lowering, const Node& node);
bool lower_attention(Lowering& lowering, const Node& node);
/// Takes any node.
void lower_to_reference(Lowering& lowering, const Node& node);

/// The formats must be equal, or both real. Emits nothing if the data is there already.
void emit_copy(Lowering& lowering, const Operand& from, const Operand& to);

/// Checks the indices along an axis of `data`, and gives their int64 offsets in it.
Operand emit_offsets(Lowering& lowering, ValueId indices, const Operand& data, int64_t axis);

/// Whether a product of this input is usually bound by reading its weights.
bool has_few_rows(const Value& x);

/// Whether every input and the first output hold real numbers that the kernels can take, and none is always empty.
bool has_real_operands(const Graph& graph, const Node& node);

}  // namespace pn::cpu
