// What an operator's lowering computes with. Work on constants is done at once; the rest becomes nodes of a graph.
#pragma once

#include <initializer_list>

#include "graph/packed_weights.h"
#include "graph/view.h"

namespace pn::importer {

/// Thrown where a lowering needs sizes to be numbers. It is no Error, since lower_over() then fixes them.
struct NeedsNumber {
  Sizes sizes;
  std::string what;  // Such as "the width of a head".
  std::string node;
};

class Val;
using Vals = std::vector<Val>;

/// A tensor, a sequence of them, or nothing: an optional input that was left out. The elements of a small tensor may
/// be sizes, which become data only if a node reads them.
class Val {
 public:
  Val();
  Val(Tensor constant, std::string name = {});
  Val(const Val& other);
  Val& operator=(const Val& other);
  ~Val();
  static Val sequence(Vals items);
  /// An integer or bool tensor of these sizes: a constant if they are numbers.
  static Val of_sizes(const Sizes& elements, const Shape& shape, DType type = DType::I64);
  /// The constant [depth, N] that these weights stand for.
  static Val of_packed(PackedWeights weights, int64_t depth);

  explicit operator bool() const { return state_ != nullptr; }
  [[nodiscard]] bool is(const Val& other) const { return state_ == other.state_; }
  [[nodiscard]] bool is_sequence() const;
  [[nodiscard]] const Vals& items() const;

  [[nodiscard]] DType type() const;
  [[nodiscard]] const Sizes& shape() const;
  [[nodiscard]] int64_t rank() const { return std::ssize(shape()); }
  [[nodiscard]] Size count() const { return shape().count(); }
  /// Counts a negative axis from the end. Throws Error if there is no such axis.
  [[nodiscard]] int64_t axis(int64_t position) const;
  [[nodiscard]] Size dim(int64_t position) const { return shape()[axis(position)]; }
  /// Throws Error unless it has this rank.
  const Val& of_rank(int64_t wanted) const;

  [[nodiscard]] bool is_constant() const;
  /// These throw Error unless it is constant. The last two want exactly one element.
  [[nodiscard]] const Tensor& tensor() const;
  [[nodiscard]] Shape integers() const { return tensor().integers(); }
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double real() const;

  /// An element of a small tensor, if it is a whole number that follows from sizes and constants.
  [[nodiscard]] std::optional<Size> known_size(int64_t index = 0) const;
  /// The only element. If it is not known it is measured, and a run fails where it is negative or above `limit`.
  /// `typical` is for estimates.
  [[nodiscard]] Size size(const std::optional<Size>& limit = {}, std::optional<int64_t> typical = {}) const;
  /// Every element, likewise.
  [[nodiscard]] Sizes sizes(const std::optional<Size>& limit = {}, const Shape& typical = {}) const;
  /// Where the shape is open: for integers that are offset + dot(index, strides), those.
  [[nodiscard]] const std::optional<View>& lattice() const;
  /// Where the shape is open: the tensor that this one is a Broadcast of, if any.
  [[nodiscard]] const Val& repeated() const;
  /// Null unless it is a matrix that a product can read packed.
  [[nodiscard]] const PackedWeights* packed() const;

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
/// For a primitive whose open sizes fit by construction, which may be too hard to prove: it adds no conditions.
Val emit_fitting(const Op& op, const Vals& operands);
/// The element-wise steps of one ONNX node merge into one Map where they have one shape.
Val apply(Fn function, std::initializer_list<Operand> operands);
Val cast(const Val& x, DType type);
/// A scalar.
Val as_data(const Size& size, DType type = DType::I64);
/// size * factor + offset, to compute with tensors of `type`.
Operand amount(const Size& size, DType type = DType::I64, double factor = 1, double offset = 0);
/// Keeps later steps from merging with those so far, which would compute a value with several readers again.
void end_of_step();

/// Throws Error for a node that breaks ONNX's rules. `what` continues "It needs ".
void require(bool holds, std::string_view what);
/// Likewise. What cannot be proved becomes a condition of the graph.
void require_equal(const Size& a, const Size& b, std::string_view what);
void require_equal(const Sizes& a, const Sizes& b, std::string_view what);
void require_at_most(const Size& a, const Size& b, std::string_view what);
/// Throws NeedsNumber unless it is one.
int64_t fixed(const Size& size, std::string_view what);
Shape fixed(const Sizes& sizes, std::string_view what);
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
