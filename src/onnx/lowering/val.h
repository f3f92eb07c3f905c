// What an operator's lowering computes with. Work on constants is done at once; the rest becomes nodes of a graph.
#pragma once

#include <initializer_list>

#include "graph/ops.h"
#include "graph/tensor.h"

namespace pn::importer {

/// Thrown where a lowering needs what is known only at run time. The node then moves to the host tail.
struct NeedsData {
  std::string why;  // Continues "node 'x' (Op) ".
};

class Val;
using Vals = std::vector<Val>;

/// A tensor with a static shape, a sequence of them, or nothing: an optional input that was left out.
class Val {
 public:
  Val();
  Val(Tensor constant, std::string name = {});
  Val(const Val& other);
  Val& operator=(const Val& other);
  ~Val();
  static Val sequence(Vals items);

  explicit operator bool() const { return state_ != nullptr; }
  [[nodiscard]] bool is_sequence() const;
  [[nodiscard]] const Vals& items() const;

  [[nodiscard]] DType type() const;
  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] int64_t rank() const { return std::ssize(shape()); }
  [[nodiscard]] int64_t count() const { return element_count(shape()); }
  /// Counts a negative axis from the end. Throws Error if there is no such axis.
  [[nodiscard]] int64_t axis(int64_t position) const;
  [[nodiscard]] int64_t dim(int64_t position) const { return shape()[axis(position)]; }
  /// Throws Error unless it has this rank.
  const Val& of_rank(int64_t wanted) const;

  [[nodiscard]] bool is_constant() const;
  /// These throw NeedsData unless it is constant. The last two want exactly one element.
  [[nodiscard]] const Tensor& tensor() const;
  [[nodiscard]] Shape integers() const { return tensor().integers(); }
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double real() const;

 private:
  friend class Emitter;
  struct State;
  [[nodiscard]] State& state() const;
  std::shared_ptr<State> state_;
};

/// A tensor, or a number that takes the type of the tensor beside it.
struct Operand {
  Operand(const Val& value) : tensor(value), is_number(false) {}
  Operand(double value) : number(value) {}
  Val tensor;
  double number = 0;
  bool is_number = true;
};

Val emit(const Op& op, const Vals& operands);
Vals emit_all(const Op& op, const Vals& operands);
/// The element-wise steps of one ONNX node merge into one Map where they have one shape.
Val apply(Fn function, std::initializer_list<Operand> operands);
Val cast(const Val& x, DType type);
/// Keeps later steps from merging with those so far, which would compute a value with several readers again.
void end_of_step();

/// Throws Error for a node that breaks ONNX's rules. `what` continues "It needs ".
void require(bool holds, std::string_view what);
/// Throws Error for a valid node that cannot be lowered.
[[noreturn]] void unsupported(std::string_view what);
/// The number of entries of a table that a lowering is about to fill. Throws Error if it is absurd.
int64_t table_size(const Shape& shape);

Val operator+(const Operand& a, const Operand& b);
Val operator-(const Operand& a, const Operand& b);
Val operator*(const Operand& a, const Operand& b);
Val operator/(const Operand& a, const Operand& b);
Val operator<(const Operand& a, const Operand& b);
Val operator<=(const Operand& a, const Operand& b);
Val operator>(const Operand& a, const Operand& b);
Val operator>=(const Operand& a, const Operand& b);
Val operator&(const Operand& a, const Operand& b);
Val operator|(const Operand& a, const Operand& b);
Val equal(const Operand& a, const Operand& b);
Val minimum(const Operand& a, const Operand& b);
Val maximum(const Operand& a, const Operand& b);
Val clamp(const Val& x, const Operand& lowest, const Operand& highest);
/// At least one of the choices is a tensor.
Val where(const Val& condition, const Operand& then, const Operand& otherwise);
Val apply(Fn function, const Val& x);

}  // namespace pn::importer
