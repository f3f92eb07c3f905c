// How an ONNX operator is defined: a function from a Call to values, in a Family that registers itself.
#pragma once

#include "onnx/definition.h"
#include "onnx/lowering/arrays.h"

namespace pn::importer {

class Scope;

/// One node, with the values of its inputs. A getter without a fallback throws Error if the node lacks the attribute.
class Call {
 public:
  Call(const NodeDef& node, Vals inputs, const Scope& scope) : node_(node), inputs_(std::move(inputs)), scope_(scope) {}

  [[nodiscard]] const std::string& name() const { return node_.name; }
  [[nodiscard]] const std::string& type() const { return node_.type; }
  [[nodiscard]] int64_t opset() const { return node_.opset; }
  /// Nothing, for an input that was left out.
  const Val& operator[](size_t position) const;
  [[nodiscard]] const Vals& inputs() const { return inputs_; }
  [[nodiscard]] int64_t output_count() const { return std::ssize(node_.outputs); }
  [[nodiscard]] bool wants(size_t output) const {
    return output < node_.outputs.size() && !node_.outputs[output].empty();
  }

  [[nodiscard]] const std::vector<Attribute>& attributes() const { return node_.attributes; }
  /// Null if the node does not have it.
  [[nodiscard]] const Attribute* find(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
  [[nodiscard]] int64_t integer(std::string_view name) const;
  [[nodiscard]] int64_t integer(std::string_view name, int64_t fallback) const;
  [[nodiscard]] bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  /// An attribute that counts something: from `lowest` to 2^31.
  [[nodiscard]] int64_t size(std::string_view name, int64_t fallback, int64_t lowest = 1) const;
  [[nodiscard]] double real(std::string_view name, float fallback) const;
  [[nodiscard]] std::string text(std::string_view name, std::string_view fallback = {}) const;
  /// Throws Error for a value that is not among `choices`. The first is the default.
  [[nodiscard]] std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  [[nodiscard]] Shape integers(std::string_view name, const Shape& fallback = {}) const;
  /// A list that was an attribute in early opsets and is an input in later ones.
  [[nodiscard]] Shape integers_or_input(std::string_view name, size_t position, const Shape& fallback = {}) const;
  /// The same as a tensor, which may be known only at run time. Nothing if the node has neither.
  [[nodiscard]] Val list(std::string_view name, size_t position) const;
  /// The element type that an attribute names.
  [[nodiscard]] DType element(std::string_view name, DType fallback) const;

  [[nodiscard]] const GraphDef& graph(std::string_view name) const;
  /// Lowers a subgraph, which sees the values around this node.
  [[nodiscard]] Vals run(const GraphDef& subgraph, const Vals& arguments) const;
  /// Lowers another operator, which has one output, as a part of this node.
  [[nodiscard]] Val lower_as(std::string_view type, Vals inputs, std::vector<Attribute> attributes) const;

 private:
  const NodeDef& node_;
  Vals inputs_;
  const Scope& scope_;
};

struct Operator {
  using One = Val (*)(const Call&);
  using Several = Vals (*)(const Call&);

  /// `attributes` names, between spaces, all that it understands: a node with any other is refused, never misread.
  /// `note` is for docs/operators.md.
  Operator(const char* type, const char* attributes, One lower, const char* note = "")
      : type(type), attributes(attributes), note(note), one(lower) {}
  Operator(const char* type, const char* attributes, Several lower, const char* note = "")
      : type(type), attributes(attributes), note(note), several(lower) {}

  const char *type, *attributes, *note;
  One one = nullptr;
  Several several = nullptr;
};

/// Define one at namespace scope to add operators.
struct Family {
  Family(std::string_view title, std::initializer_list<Operator> operators);
};

/// Throws one Error that lists every operator and attribute of the model that is not supported.
void check_supported(const GraphDef& graph);
const Operator& operator_for(const NodeDef& node);
/// The tables of docs/operators.md.
std::string describe_operators();

}  // namespace pn::importer
