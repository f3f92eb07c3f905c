#include "onnx/lowering/val.h"

#include <algorithm>
#include <cmath>

#include "onnx/lowering/arrays.h"
#include "onnx/lowering/emitter.h"

namespace pn::importer {
namespace {

void require_relation(const Size& a, Condition::Relation relation, const Size& b, std::string_view what) {
  Condition condition{a, relation, b, std::string(what)};
  if (condition.always_holds()) return;
  require(!condition.never_holds(), what);
  Emitter::current().add_condition(std::move(condition));
}

}  // namespace

Val::Val() = default;
Val::Val(const Val& other) = default;
Val& Val::operator=(const Val& other) = default;
Val::~Val() = default;

Val::Val(Tensor constant, std::string name) : state_(std::make_shared<State>()) {
  state_->type = constant.type();
  state_->shape = constant.shape();
  state_->constant = std::move(constant);
  state_->name = std::move(name);
}

Val Val::sequence(Vals items) {
  Val value;
  value.state_ = std::make_shared<State>(State{.items = std::move(items)});
  return value;
}

Val Val::of_sizes(const Sizes& elements, const Shape& shape, DType type) {
  if (elements.are_numbers()) return Tensor::from_integers(shape, elements.numbers()).converted(type);
  Val value;
  value.state_ = std::make_shared<State>(State{.type = type, .shape = shape});
  Size low = elements[0];
  Size high = elements[0];
  for (const Size& size : elements) {
    value.state_->elements.push_back(Element::of(size));
    low = elements.size() == 1 ? size : std::min(low.low(), size.low());
    high = elements.size() == 1 ? size : std::max(high.high(), size.high());
  }
  value.state_->bounds = {low, high};
  return value;
}

Val::State& Val::state() const {
  require(state_ != nullptr, "an input that it was not given");
  require(!state_->items, "a tensor where it was given a sequence");
  return *state_;
}

bool Val::is_sequence() const { return state_ && state_->items; }

const Vals& Val::items() const {
  if (!state_ || !state_->items) fail("It needs a sequence where it was given a tensor.");
  return *state_->items;
}

DType Val::type() const { return state().type; }

const Sizes& Val::shape() const { return state().shape; }

int64_t Val::axis(int64_t position) const {
  if (position < -rank() || position >= rank())
    fail("A tensor of shape {} has no axis {}.", shape_text(shape()), position);
  return position < 0 ? position + rank() : position;
}

const Val& Val::of_rank(int64_t wanted) const {
  if (rank() != wanted) fail("It needs an input with {} dimensions, not one of shape {}.", wanted, shape_text(shape()));
  return *this;
}

bool Val::is_constant() const { return state().constant.has_value(); }

const Tensor& Val::tensor() const {
  const std::optional<Tensor>& constant = state().constant;
  if (!constant) unsupported("This setting, where it is known only at run time,");
  return *constant;
}

int64_t Val::integer() const {
  require(count() == 1, "a single number where it was given a list");
  return tensor().integer(0);
}

double Val::real() const {
  require(count() == 1, "a single number where it was given a list");
  return tensor().real(0);
}

std::optional<Size> Val::known_size(int64_t index) const {
  if (!is_constant() && !is_small(shape())) return std::nullopt;
  const std::optional<Formula> formula = Emitter::current().element_of(*this, index).formula;
  return formula && formula->is_whole() ? std::optional(formula->numerator) : std::nullopt;
}

Size Val::size(const std::optional<Size>& limit, std::optional<int64_t> typical) const {
  require(count() == 1, "a single number where it was given a list");
  return sizes(limit, typical ? Shape{*typical} : Shape())[0];
}

Sizes Val::sizes(const std::optional<Size>& limit, const Shape& typical) const {
  if (is_constant()) return integers();
  const Val whole = is_float(type()) ? cast(*this, DType::I64) : *this;
  Sizes all(table_size({fixed(count(), "the length of a list of sizes")}));
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    all[i] =
        Emitter::current().measure(whole, i, limit, i < std::ssize(typical) ? std::optional(typical[i]) : std::nullopt);
  }
  return all;
}

const std::optional<View>& Val::lattice() const { return state().lattice; }

const Val& Val::repeated() const { return state().repeated; }

const PackedWeights* Val::packed() const { return state().packed ? &*state().packed : nullptr; }

Val Val::of_packed(PackedWeights weights, int64_t depth) {
  const Val value = weights.numbers(depth).converted(weights.scales.type());
  value.state_->packed = std::move(weights);
  return value;
}

Vals emit_all(const Op& op, const Vals& operands) { return Emitter::current().emit(op, operands); }

Val emit(const Op& op, const Vals& operands) { return emit_all(op, operands)[0]; }

Val emit_fitting(const Op& op, const Vals& operands) {
  return Emitter::current().emit(op, operands, Emitter::Check::No)[0];
}

void end_of_step() { Emitter::current().end_of_step(); }

Val apply(Fn function, std::initializer_list<Operand> operands) {
  DType type = DType::F32;  // Of the last tensor, which is never a Select's condition.
  for (const Operand& operand : operands) type = operand.is_number ? type : operand.tensor.type();
  const bool bitwise = function == Fn::Not || (function >= Fn::And && function <= Fn::ShiftRight);
  require(!bitwise || !is_float(type), "integer or bool inputs");

  Expr expr;
  Vals inputs;
  std::array<int32_t, 3> read{-1, -1, -1};
  auto next = read.begin();
  for (const Operand& operand : operands) {
    require(is_float(type) || std::fabs(operand.number) < 0x1p63, "float inputs");
    *next++ =
        operand.is_number ? expr.constant(operand.number, type) : expr.input(std::ssize(inputs), operand.tensor.type());
    if (!operand.is_number) inputs.push_back(operand.tensor);
  }
  expr.apply(function, read[0], read[1], read[2]);
  for (Val& input : inputs) {
    for (const Val& other : inputs) input = ready_to_broadcast(input, other.shape());
  }
  return emit(op::Map{std::move(expr)}, inputs);
}

Val apply(Fn function, const Val& x) { return apply(function, {Operand(x)}); }

Val cast(const Val& x, DType type) {
  if (x.type() == type) return x;
  if (x.is_constant()) return x.tensor().converted(type);
  Expr expr;
  expr.cast(expr.input(0, x.type()), type);
  return emit(op::Map{std::move(expr)}, {x});
}

Val as_data(const Size& size, DType type) { return cast(Val::of_sizes({size}, {}), type); }

Operand amount(const Size& size, DType type, double factor, double offset) {
  if (size.is_number()) return static_cast<double>(size.number()) * factor + offset;
  const Val scaled = factor == 1 ? as_data(size, type) : as_data(size, type) * factor;
  return offset == 0 ? scaled : scaled + offset;
}

void require(bool holds, std::string_view what) {
  if (!holds) fail("It needs {}.", what);
}

void require_equal(const Size& a, const Size& b, std::string_view what) {
  require_relation(a, Condition::Relation::Equal, b, what);
}

void require_equal(const Sizes& a, const Sizes& b, std::string_view what) {
  require(a.size() == b.size(), what);
  for (size_t axis = 0; axis < a.size(); ++axis) require_equal(a[axis], b[axis], what);
}

void require_at_most(const Size& a, const Size& b, std::string_view what) {
  require_relation(a, Condition::Relation::AtMost, b, what);
}

int64_t fixed(const Size& size, std::string_view what) { return fixed(Sizes{size}, what)[0]; }

Shape fixed(const Sizes& sizes, std::string_view what) {
  if (!sizes.are_numbers()) throw NeedsNumber{sizes, std::string(what)};
  return sizes.numbers();
}

void unsupported(std::string_view what) { fail("{} is not supported; docs/operators.md lists what is.", what); }

int64_t table_size(const Shape& shape) {
  constexpr int64_t kLimit = int64_t{1} << 26;
  const int64_t count = element_count(shape);
  if (count > kLimit) fail("It needs a table of {} entries; the limit is {}. Use smaller shapes.", count, kLimit);
  return count;
}

Val operator+(const Operand& a, const Operand& b) { return apply(Fn::Add, {a, b}); }
Val operator-(const Operand& a, const Operand& b) { return apply(Fn::Sub, {a, b}); }
Val operator*(const Operand& a, const Operand& b) { return apply(Fn::Mul, {a, b}); }
Val operator/(const Operand& a, const Operand& b) { return apply(Fn::Div, {a, b}); }
Val operator<(const Operand& a, const Operand& b) { return apply(Fn::Less, {a, b}); }
Val operator<=(const Operand& a, const Operand& b) { return apply(Fn::LessEqual, {a, b}); }
Val operator>(const Operand& a, const Operand& b) { return b < a; }
Val operator>=(const Operand& a, const Operand& b) { return b <= a; }
Val operator&(const Operand& a, const Operand& b) { return apply(Fn::And, {a, b}); }
Val operator|(const Operand& a, const Operand& b) { return apply(Fn::Or, {a, b}); }
Val equal(const Operand& a, const Operand& b) { return apply(Fn::Equal, {a, b}); }
Val minimum(const Operand& a, const Operand& b) { return apply(Fn::Min, {a, b}); }
Val maximum(const Operand& a, const Operand& b) { return apply(Fn::Max, {a, b}); }
Val clamp(const Val& x, const Operand& lowest, const Operand& highest) { return minimum(maximum(x, lowest), highest); }

Val where(const Val& condition, const Operand& then, const Operand& otherwise) {
  return apply(Fn::Select, {condition, then, otherwise});
}

}  // namespace pn::importer
