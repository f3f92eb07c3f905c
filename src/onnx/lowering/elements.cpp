#include "onnx/lowering/elements.h"

#include <algorithm>
#include <numeric>

#include "reference/evaluate.h"

namespace pn::importer {
namespace {

constexpr int64_t kMaxTrackedElements = 64;

/// first, first + 1, ... in this shape. A primitive that moves elements, applied to these, tells where each one goes.
Tensor numbered(const Shape& shape, int64_t first = 0) {
  std::vector<int64_t> numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), first);
  return Tensor::from_integers(shape, numbers);
}

std::vector<int64_t> broadcast_sources(const Shape& from, const Shape& to) {
  return reference::evaluate(op::Broadcast{to}, {numbered(from)})[0].integers();
}

std::optional<Formula> formula_after(const Expr& expr, const Elements& inputs) {
  std::vector<std::optional<Formula>> steps;
  for (const Instruction& step : expr.code) {
    std::vector<Formula> operands;
    for (int i = 0; i < arity_of(step.function); ++i) {
      if (const std::optional<Formula>& operand = steps[step.operands[i]]) operands.push_back(*operand);
    }
    if (step.function == Fn::Input) {
      steps.push_back(inputs[step.integer].formula);
    } else if (step.function == Fn::Constant) {
      steps.push_back(is_float(step.type) ? formula_of(Tensor::filled(step.type, {}, step.real), 0)
                                          : Formula{step.integer});
    } else {
      const bool has_all = std::ssize(operands) == arity_of(step.function);
      steps.push_back(has_all ? apply_to_formulas(step.function, step.type, operands) : std::nullopt);
    }
  }
  return steps.back();
}

}  // namespace

Element Element::of(const Size& size) { return {Formula{size}, size.key(), {size, size}}; }

Element Element::of(const Tensor& constant, int64_t index) {
  if (is_signed_integer(constant.type())) return of(constant.integer(index));
  return {formula_of(constant, index), fmt::format("{}/{}", constant.real(index), constant.integer(index)),
          bounds_of(Tensor::filled(DType::F64, {}, constant.real(index)))};
}

bool is_small(const Sizes& shape) { return shape.are_numbers() && shape.count().number() <= kMaxTrackedElements; }

bool can_track(const Op& op, DType result) {
  if (const auto* reduce = std::get_if<op::Reduce>(&op)) {
    return reduce->combine != op::Combine::Mean && (result == DType::I64 || result == DType::I32);
  }
  return is_view(op) || std::holds_alternative<op::Map>(op) || std::holds_alternative<op::Concat>(op) ||
         std::holds_alternative<op::Gather>(op) || std::holds_alternative<op::GatherElements>(op) ||
         (std::holds_alternative<op::Scatter>(op) && std::get<op::Scatter>(op).combine == op::Combine::Replace);
}

Elements ElementTracker::after(const Op& op, const std::vector<Elements>& operands, const std::vector<Shape>& shapes,
                               const Shape& result) {
  if (const auto* reduce = std::get_if<op::Reduce>(&op)) return reduced(*reduce, operands[0], shapes[0], result);
  Elements elements;
  if (const auto* map = std::get_if<op::Map>(&op)) {
    std::vector<Elements> inputs(element_count(result));
    for (size_t operand = 0; operand < operands.size(); ++operand) {
      auto next = inputs.begin();
      for (const int64_t source : broadcast_sources(shapes[operand], result)) {
        next++->push_back(operands[operand][source]);
      }
    }
    for (const Elements& own : inputs) elements.push_back(computed(map->expr, own));
    return elements;
  }
  Elements all;
  std::vector<Tensor> numbers;
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    Tensor& own = numbers.emplace_back(numbered(shapes[operand], std::ssize(all)));
    all.insert(all.end(), operands[operand].begin(), operands[operand].end());
    if (operand != 1 || std::holds_alternative<op::Concat>(op)) continue;
    for (int64_t i = 0; i < own.count(); ++i) {
      const std::optional<Formula>& index = operands[operand][i].formula;
      if (!index || !index->is_constant()) return {};
      own.set_integer(i, index->numerator.number());
    }
  }
  for (const int64_t source : reference::evaluate(op, numbers)[0].integers()) elements.push_back(all[source]);
  return elements;
}

Element ElementTracker::computed(const Expr& expr, const Elements& inputs) {
  std::optional<Formula> formula = formula_after(expr, inputs);
  if (formula && formula->is_whole()) return Element::of(formula->numerator);
  const Instruction& last = expr.code.back();
  if (last.function == Fn::Select && std::ssize(inputs) == 3 && inputs[0].formula && inputs[0].formula->is_constant()) {
    return inputs[inputs[0].formula->numerator == 1 ? 1 : 2];
  }
  std::string description;
  for (const Instruction& step : expr.code) {
    description += fmt::format("{} {} {} {} {};", name_of(step.function), name_of(step.type),
                               fmt::join(step.operands, " "), step.real, step.integer);
  }
  std::vector<Bounds> bounds;
  for (const Element& input : inputs) {
    description += input.identity + ";";
    bounds.push_back(input.bounds);
  }
  Element result{std::move(formula), identity_of(description), bounds_after(op::Map{expr}, 0, bounds, {})};
  if (result.formula && result.formula->denominator.low() > 0) {
    // Each rounding moves a float by less than a millionth of itself.
    const Size whole = result.formula->numerator / result.formula->denominator;
    if (whole.low() >= 0) result.bounds = {0, whole + 2 + whole.high() / 100'000};
  }
  return result;
}

Elements ElementTracker::reduced(const op::Reduce& reduce, const Elements& terms, const Shape& shape,
                                 const Shape& result) {
  using enum op::Combine;
  Expr step;
  const int32_t total = step.input(0, DType::I64);
  step.apply(reduce.combine == Sum       ? Fn::Add
             : reduce.combine == Product ? Fn::Mul
             : reduce.combine == Max     ? Fn::Max
                                         : Fn::Min,
             total, step.input(1, DType::I64));
  Elements totals(terms.empty() ? 0 : element_count(result));
  auto term = terms.begin();
  for (const int64_t place : broadcast_sources(result, shape)) {
    totals[place] = totals[place].identity.empty() ? *term : computed(step, {totals[place], *term});
    ++term;
  }
  return totals;
}

std::string ElementTracker::identity_of(const std::string& description) {
  return fmt::format("#{}", descriptions_.try_emplace(description, descriptions_.size()).first->second);
}

}  // namespace pn::importer
