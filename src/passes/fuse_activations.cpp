// Recognises activations of the form x * gate(x), in any order of their factors:
//
//   SiLU       gate = sigmoid(x)
//   GELU       gate = (1 + erf(x / sqrt 2)) / 2,  or  (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
//   HardSwish  gate = clamp(x / 6 + 1 / 2, 0, 1)
#include <algorithm>
#include <cmath>
#include <numbers>

#include "passes/passes.h"
#include "passes/scalars.h"

namespace pn::passes {
namespace {

const Knob kFuseActivations({.name = "fuse_activations",
                             .help = "Treat SiLU, GELU and HardSwish as one function where they are spelled out."});

constexpr int kDeepest = 6;

using Cubic = std::array<double, 4>;  // The constant term first.

std::optional<Cubic> cubic_product(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] * b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

std::optional<Cubic> as_cubic(const Rewriter& graph, ValueId value, ValueId x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = graph.scalar(value)) return Cubic{*number};
  if (const auto power = with_scalar(graph, value, Fn::Pow); power && power->operand == x && power->number == 3) {
    return Cubic{0, 0, 0, 1};
  }
  const Node* node = graph.producer(value);
  const Fn function = node && depth < kDeepest ? function_of(*node) : Fn::Input;
  if (function != Fn::Add && function != Fn::Mul && function != Fn::Div) return std::nullopt;
  auto a = as_cubic(graph, node->inputs[0], x, depth + 1);
  const auto b = a ? as_cubic(graph, node->inputs[1], x, depth + 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (function == Fn::Mul) return cubic_product(*a, *b);
  if (function == Fn::Div) return graph.scalar(node->inputs[1]) ? cubic_product(*a, {1 / (*b)[0]}) : std::nullopt;
  std::ranges::transform(*a, *b, a->begin(), std::plus());
  return a;
}

/// clamp(slope * core + offset, low, high)
struct Gate {
  ValueId core = kNone;
  double slope = 1, offset = 0, low = -INFINITY, high = INFINITY;

  [[nodiscard]] Gate times(double positive) const {
    return {core, slope * positive, offset * positive, low * positive, high * positive};
  }
  [[nodiscard]] Gate plus(double shift) const { return {core, slope, offset + shift, low + shift, high + shift}; }
  [[nodiscard]] Gate within(double least, double most) const {
    return {core, slope, offset, std::clamp(low, least, most), std::clamp(high, least, most)};
  }
  [[nodiscard]] bool is(double a, double b, double least = -INFINITY, double most = INFINITY) const {
    return is_about(slope, a) && is_about(offset, b) && is_about(low, least) && is_about(high, most);
  }
};

Gate as_gate(const Rewriter& graph, ValueId value, ValueId x, int depth = 0) {
  if (value == x || depth == kDeepest) return {value};
  const auto inner = [&](ValueId operand) { return as_gate(graph, operand, x, depth + 1); };
  if (const auto step = as_scaled(graph, value); step && step->number > 0) {
    return inner(step->operand).times(step->number);
  }
  if (const auto step = with_scalar(graph, value, Fn::Add)) return inner(step->operand).plus(step->number);
  if (const auto step = with_scalar(graph, value, Fn::Max)) return inner(step->operand).within(step->number, INFINITY);
  if (const auto step = with_scalar(graph, value, Fn::Min)) return inner(step->operand).within(-INFINITY, step->number);
  if (const Node* relu = graph.made_by(value, Fn::Relu)) return inner(relu->inputs[0]).within(0, INFINITY);
  return {value};
}

/// The function that x * gate is, or Fn::Input.
Fn gated_function(const Rewriter& graph, ValueId x, const Gate& gate) {
  if (gate.core == x) return gate.is(1.0 / 6, 0.5, 0, 1) ? Fn::HardSwish : Fn::Input;
  const auto applies = [&](Fn function, const Cubic& argument) {
    const Node* node = graph.made_by(gate.core, function);
    const auto found = node ? as_cubic(graph, node->inputs[0], x) : std::nullopt;
    return found && std::ranges::equal(*found, argument, is_about);
  };
  if (gate.is(1, 0) && applies(Fn::Sigmoid, {0, 1})) return Fn::Silu;
  if (!gate.is(0.5, 0.5)) return Fn::Input;
  if (applies(Fn::Erf, {0, std::numbers::sqrt2 / 2})) return Fn::Gelu;
  const double root = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return applies(Fn::Tanh, {0, root, 0, root * 0.044715}) ? Fn::GeluTanh : Fn::Input;
}

/// The operand under any scale, which joins `scale`.
ValueId without_scale(const Rewriter& graph, ValueId value, double& scale) {
  const auto scaled = as_scaled(graph, value);
  if (!scaled) return value;
  scale *= scaled->number;
  return scaled->operand;
}

ValueId fuse_activation(Rewriter& graph, const Node& node) {
  const ValueId result = node.outputs[0];
  if (!is_float(graph[result].type) || graph[result].type == DType::F64) return kNone;
  double outer_scale = 1;
  const Node* product = graph.made_by(without_scale(graph, result, outer_scale), Fn::Mul);
  for (int side = 0; product && side < 2; ++side) {
    double scale = outer_scale;
    ValueId x = product->inputs[side];
    if (graph.used_once(x)) x = without_scale(graph, x, scale);  // The real x is read by the gate too.
    if (scale <= 0 || graph.shape(x) != graph.shape(result)) continue;
    const Fn function = gated_function(graph, x, as_gate(graph, product->inputs[1 - side], x).times(scale));
    if (function != Fn::Input) return graph.apply(function, {x});
  }
  return kNone;
}

}  // namespace

bool fuse_activations(Graph& graph, Choices& choices) {
  return choices.on(kFuseActivations) && Rewriter::sweep(graph, "activation", fuse_activation);
}

}  // namespace pn::passes
