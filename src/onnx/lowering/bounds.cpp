#include "onnx/lowering/bounds.h"

#include <cmath>

namespace pn::importer {
namespace {

using Bound = std::optional<Size>;

template <class Combine>
Bound if_both(const Bound& a, const Bound& b, Combine combine) {
  return a && b ? Bound(combine(*a, *b)) : std::nullopt;
}

template <class Combine>
Bound if_either(const Bound& a, const Bound& b, Combine combine) {
  return a && b ? Bound(combine(*a, *b)) : a ? a : b;
}

Bounds around(double number) {
  if (!(std::fabs(number) < static_cast<double>(kMaxElements))) return {};
  return {static_cast<int64_t>(std::floor(number)), static_cast<int64_t>(std::ceil(number))};
}

Bounds either_of(const Bounds& a, const Bounds& b) {
  return {if_both(a.low, b.low, least), if_both(a.high, b.high, greatest)};
}

bool is_at_least(const Bounds& bounds, int64_t number) { return bounds.low && bounds.low->low() >= number; }

Bounds bounds_of_step(const Instruction& step, const Bounds& a, const Bounds& b, const Bounds& c) {
  if (step.type == DType::Bool) return {0, 1};
  if (size_of(step.type) < 4 || !(is_float(step.type) || is_signed_integer(step.type))) return {};
  switch (step.function) {
    case Fn::Constant:
      return around(is_float(step.type) ? step.real : static_cast<double>(step.integer));
    case Fn::Cast:
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Round:
      return a;
    case Fn::Sigmoid:
      return {0, 1};
    case Fn::Exp:
      return {0};
    case Fn::Sqrt:
      return {0, a.high};
    case Fn::Relu:
      return {0, if_both(a.high, 0, greatest)};
    case Fn::Add:
      return {if_both(a.low, b.low, std::plus()), if_both(a.high, b.high, std::plus())};
    case Fn::Sub:
      return {if_both(a.low, b.high, std::minus()), if_both(a.high, b.low, std::minus())};
    case Fn::Mul:
      return is_at_least(a, 0) && is_at_least(b, 0) ? Bounds{0, if_both(a.high, b.high, std::multiplies())} : Bounds{};
    case Fn::Div:
      if (!is_at_least(b, 1)) return {};
      return {is_at_least(a, 0) ? Bound(0) : std::nullopt,
              if_both(a.high, b.low, [](const Size& x, const Size& y) { return ceil_div(greatest(x, 0), y); })};
    case Fn::Mod:
      return is_at_least(b, 1) ? Bounds{0, b.high} : Bounds{};
    case Fn::Min:
      return {if_both(a.low, b.low, least), if_either(a.high, b.high, least)};
    case Fn::Max:
      return {if_either(a.low, b.low, greatest), if_both(a.high, b.high, greatest)};
    case Fn::Select:
      return either_of(b, c);
    default:
      return {};
  }
}

Bounds bounds_of_map(const Expr& expr, const std::vector<Bounds>& inputs) {
  std::vector<Bounds> steps;
  steps.reserve(expr.code.size());
  for (const Instruction& step : expr.code) {
    const auto operand = [&](int i) { return i < arity_of(step.function) ? steps[step.operands[i]] : Bounds{}; };
    steps.push_back(step.function == Fn::Input ? inputs[step.integer]
                                               : bounds_of_step(step, operand(0), operand(1), operand(2)));
  }
  return steps.back();
}

/// Of up to `count` terms.
Bounds bounds_of_reduction(op::Combine combine, const Bounds& term, const Size& count) {
  if (combine == op::Combine::Sum && is_at_least(term, 0)) return {0, if_both(term.high, count, std::multiplies())};
  return combine == op::Combine::Max || combine == op::Combine::Min || combine == op::Combine::Mean ? term : Bounds{};
}

}  // namespace

Bounds bounds_of(const Tensor& constant) {
  constexpr int64_t kMaxInspected = 64;
  if (constant.count() == 0 || constant.count() > kMaxInspected) return {};
  Bounds all = around(constant.real(0));
  for (int64_t i = 1; i < constant.count(); ++i) all = either_of(all, around(constant.real(i)));
  return all;
}

Bounds bounds_after(const Op& op, size_t output, const std::vector<Bounds>& inputs, const Sizes& shape) try {
  if (const auto* map = std::get_if<op::Map>(&op)) return bounds_of_map(map->expr, inputs);
  if (is_view(op) || std::holds_alternative<op::Gather>(op) || std::holds_alternative<op::GatherElements>(op)) {
    return inputs[0];
  }
  if (std::holds_alternative<op::Concat>(op)) {
    Bounds all = inputs[0];
    for (const Bounds& part : inputs) all = either_of(all, part);
    return all;
  }
  if (const auto* reduce = std::get_if<op::Reduce>(&op)) {
    Size count = 1;
    for (const int64_t axis : reduce->axes) count *= shape[axis];
    return bounds_of_reduction(reduce->combine, inputs[0], count);
  }
  if (const auto* running = std::get_if<op::Accumulate>(&op)) {
    return bounds_of_reduction(running->combine, inputs[0], shape[running->axis]);
  }
  if (const auto* count = std::get_if<op::Count>(&op)) {
    const Size last = count->first + greatest(count->count - 1, 0) * count->step;
    return {least(count->first, last), greatest(count->first, last)};
  }
  if (const auto* extreme = std::get_if<op::ArgExtreme>(&op)) return {0, shape[extreme->axis] - 1};
  if (const auto* top = std::get_if<op::TopK>(&op)) return output == 0 ? inputs[0] : Bounds{0, shape[top->axis]};
  return std::holds_alternative<op::Positions>(op) ? Bounds{0, shape[0]} : Bounds{};
} catch (const Error&) {
  return {};  // A bound overflows.
}

}  // namespace pn::importer
