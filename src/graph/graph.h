// The IR: nodes in dependency order over values whose shapes are numbers or expressions (size.h).
//
// A real number may be stored as any float type, or quantised. Every primitive reads each input from whatever storage
// it has, computes in FP32 (FP64 for FP64) and rounds to its output's storage, so choosing precision only relabels
// values and adds no nodes. The storage of a Conv's or MatMul's second input is the type that it multiplies in.
// A view's output has its input's storage. A back end that keeps a value in registers may skip its rounding.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "graph/ops.h"
#include "graph/optional_input.h"
#include "graph/tensor.h"

namespace pn {

using ValueId = int32_t;
using NodeId = int32_t;
inline constexpr int32_t kNone = -1;

/// real = (stored - zero_point) * scale. Only constants have a scale for each position along `axis`.
struct Quantization {
  std::vector<float> scales;
  int64_t axis = 0;
  int32_t zero_point = 0;
  bool operator==(const Quantization&) const = default;
  PN_FIELDS(scales, axis, zero_point)
};

struct Value {
  std::string name;
  DType type = DType::F32;  // How it is stored.
  Sizes shape;
  std::optional<Tensor> constant;  // Of that type and shape, which is then numbers.
  std::optional<Quantization> quantization;

  [[nodiscard]] Size count() const { return shape.count(); }
  [[nodiscard]] int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  /// The type that primitives see: FP32 for a quantised value.
  [[nodiscard]] DType logical_type() const { return quantization ? DType::F32 : type; }
  PN_FIELDS(name, type, shape, constant, quantization)
};

struct Node {
  std::string name;  // Unique in its graph: routes and profiles refer to it.
  Op op;
  std::vector<ValueId> inputs, outputs;

  /// Null if the node is another primitive.
  template <class Primitive>
  [[nodiscard]] const Primitive* as() const {
    return std::get_if<Primitive>(&op);
  }
  PN_FIELDS(name, op, inputs, outputs)
};

/// A graph's input or output. An output may be an input, a constant, or the same value as another output.
struct Terminal {
  std::string name;
  ValueId value = kNone;
  PN_FIELDS(name, value)
};

/// To rewrite: add() the new nodes, replace() the old results, then tidy() once. References survive add().
class Graph {
 public:
  std::deque<Value> values;
  std::deque<Node> nodes;
  std::vector<Terminal> inputs, outputs;
  /// What its open sizes must satisfy. Two sizes that a node needs to be equal may differ in form, given these.
  std::vector<Condition> conditions;
  /// Of a whole model: what the last of its `inputs` are. Not stored.
  std::vector<OptionalInput> optional_inputs;

  const Value& operator[](ValueId id) const { return values[id]; }
  Value& operator[](ValueId id) { return values[id]; }

  ValueId add_input(const std::string& name, DType type, Sizes shape);
  ValueId add_constant(Tensor tensor, std::string name = {});
  void add_output(std::string name, ValueId value);
  /// Appends a node and returns its first output; any others follow it. Throws Error if the inputs do not suit it.
  /// A name that is taken gets a suffix. Outputs are named after the node. `needed` is as for infer_outputs().
  ValueId add(Op op, std::vector<ValueId> operands, const std::string& name = {},
              std::vector<Condition>* needed = nullptr);
  /// Appends a Map of one function.
  ValueId apply(Fn function, const std::vector<ValueId>& operands, const std::string& name = {});

  /// From the next tidy() on, whatever reads `old_value` reads `new_value`, which must not depend on it.
  void replace(ValueId old_value, ValueId new_value);
  /// Applies replacements, restores dependency order, and drops unused nodes and values. Renumbers both.
  void tidy();
  /// Throws Error unless the nodes are in order and every shape follows its rule at the typical sizes.
  void validate() const;

  [[nodiscard]] std::vector<SizedPort> sized_inputs() const { return ports(inputs); }
  [[nodiscard]] std::vector<SizedPort> sized_outputs() const { return ports(outputs); }
  /// At the typical sizes.
  [[nodiscard]] std::vector<Port> input_ports() const { return typical_ports(sized_inputs()); }
  [[nodiscard]] std::vector<Port> output_ports() const { return typical_ports(sized_outputs()); }
  [[nodiscard]] size_t required_inputs() const { return inputs.size() - optional_inputs.size(); }
  /// `given`, and the fallbacks of the optional inputs if it holds only the required ones.
  [[nodiscard]] std::vector<Tensor> with_fallbacks(std::vector<Tensor> given) const;
  /// One line a node.
  [[nodiscard]] std::string text() const;

  void write(Writer& writer) const;
  static Graph read(Reader& reader);

 private:
  [[nodiscard]] std::vector<SizedPort> ports(const std::vector<Terminal>& terminals) const;
  [[nodiscard]] std::vector<TensorType> types_of(const std::vector<ValueId>& ids) const;
  std::string unique_name(const std::string& wanted);

  std::unordered_map<ValueId, ValueId> replacements_;
  std::unordered_map<std::string, int> name_uses_;
};

/// Who writes and who reads each value, as the graph stood when this was made.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// kNone for an input or a constant.
  [[nodiscard]] NodeId producer(ValueId value) const { return producers_[value]; }
  /// Each reader once, in order.
  [[nodiscard]] const std::vector<NodeId>& readers(ValueId value) const { return readers_[value]; }
  [[nodiscard]] bool is_output(ValueId value) const { return is_output_[value]; }
  /// kNone unless exactly one node reads the value and it is no graph output.
  [[nodiscard]] NodeId only_reader(ValueId value) const {
    return readers_[value].size() == 1 && !is_output_[value] ? readers_[value][0] : kNone;
  }

 private:
  std::vector<NodeId> producers_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace pn
