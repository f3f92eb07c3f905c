#include "flow/formula.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace pn::flow {
namespace {

/// Follows one element of a value back through the nodes that only move it. Gives kNone where it cannot.
class FormulaWriter {
 public:
  FormulaWriter(const Graph& graph, const Uses& uses, const std::function<bool(ValueId)>& is_at_hand)
      : graph_(graph), uses_(uses), is_at_hand_(is_at_hand) {}

  std::optional<Formula> write(ValueId value) {
    const int32_t result = element_of(value, 0);
    if (result == kNone) return std::nullopt;
    formula_.expr.code.resize(result + 1);
    return std::move(formula_);
  }

 private:
  int32_t element_of(ValueId id, int64_t element) {
    const Value& value = graph_[id];
    const bool is_small = value.shape.are_numbers() && value.count().number() <= kMostFormulaElements;
    if (!is_small || !is_exact({.type = value.type}) || --visits_left_ < 0) return kNone;
    if (const auto known = known_.find({id, element}); known != known_.end()) return known->second;
    int32_t result = kNone;
    if (value.constant) {
      result = append({.function = Fn::Constant,
                       .type = value.type,
                       .real = value.constant->real(element),
                       .integer = value.constant->integer(element)});
    } else {
      result = is_at_hand_(id) ? read({id, element}, value.type) : result_of(graph_.nodes[uses_.producer(id)], element);
    }
    return known_[{id, element}] = result;
  }

  int32_t result_of(const Node& node, int64_t element) {
    if (const auto* count = node.as<op::Count>())
      return read({.size = count->first + count->step * element}, DType::I64);
    if (const auto* map = node.as<op::Map>()) return mapped(node, map->expr, element);
    if (node.as<op::Reshape>()) return element_of(node.inputs[0], element);
    const Sizes& from = graph_[node.inputs[0]].shape;
    if (from.size() != 1 || !from.are_numbers()) return kNone;
    if (const auto* slice = node.as<op::Slice>(); slice && slice->starts.are_numbers()) {
      return element_of(node.inputs[0], slice->starts[0].number() + slice->steps[0] * element);
    }
    if (const std::optional<Tensor>& places = graph_[node.inputs.back()].constant; places && node.as<op::Gather>()) {
      const int64_t place = places->integer(element) + (places->integer(element) < 0 ? from[0].number() : 0);
      return place >= 0 && place < from[0].number() ? element_of(node.inputs[0], place) : kNone;
    }
    for (size_t i = 0; node.as<op::Concat>() && graph_[node.inputs[i]].shape.are_numbers(); ++i) {
      const int64_t length = graph_[node.inputs[i]].count().number();
      if (element < length) return element_of(node.inputs[i], element);
      element -= length;
    }
    return kNone;
  }

  int32_t mapped(const Node& node, const Expr& expr, int64_t element) {
    std::vector<int32_t> positions;
    for (Instruction step : expr.code) {
      if (!is_exact(step)) return kNone;
      for (int i = 0; i < arity_of(step.function); ++i) step.operands[i] = positions[step.operands[i]];
      if (step.function == Fn::Input) {
        const ValueId input = node.inputs[step.integer];
        if (graph_[input].count() != 1 && graph_[input].count() != graph_[node.outputs[0]].count()) return kNone;
        positions.push_back(element_of(input, graph_[input].count() == 1 ? 0 : element));
        if (positions.back() == kNone) return kNone;
      } else {
        positions.push_back(append(step));
      }
    }
    return positions.back();
  }

  int32_t read(Formula::Operand operand, DType type) {
    formula_.operands.push_back(std::move(operand));
    return formula_.expr.input(std::ssize(formula_.operands) - 1, type);
  }

  int32_t append(const Instruction& step) {
    formula_.expr.code.push_back(step);
    return static_cast<int32_t>(formula_.expr.code.size()) - 1;
  }

  const Graph& graph_;
  const Uses& uses_;
  const std::function<bool(ValueId)>& is_at_hand_;
  Formula formula_;
  std::map<std::pair<ValueId, int64_t>, int32_t> known_;
  int visits_left_ = 256;
};

Scalar scalar_of(DType type, int64_t number) {
  if (type == DType::F32) return {.real = static_cast<float>(number)};
  if (type == DType::Bool) return {.flag = number != 0};
  return type == DType::I32 ? Scalar{.int32 = static_cast<int32_t>(number)} : Scalar{.int64 = number};
}

Scalar scalar_of(DType type, float number) {
  if (type == DType::F32) return {.real = number};
  if (type == DType::Bool) return {.flag = number != 0};
  const int64_t most = type == DType::I32 ? INT32_MAX : INT64_MAX;
  const auto beyond = static_cast<float>(most);
  if (std::abs(number) < beyond) return scalar_of(type, static_cast<int64_t>(number));
  return scalar_of(type, std::isnan(number) ? 0 : number > 0 ? most : -most - 1);
}

template <class Number>
Scalar applied(const Instruction& step, Number a, Number b) {
  constexpr bool kIsReal = std::is_same_v<Number, float>;
  using Wrapping = std::conditional_t<kIsReal, float, uint64_t>;
  const auto give = [&](auto result) { return scalar_of(step.type, static_cast<Number>(result)); };
  const auto [x, y] = std::pair<Wrapping, Wrapping>(a, b);
  switch (step.function) {
    case Fn::Neg:
      return give(-x);
    case Fn::Add:
      return give(x + y);
    case Fn::Sub:
      return give(x - y);
    case Fn::Mul:
      return give(x * y);
    case Fn::Div:
      return !kIsReal && (b == 0 || b == -1) ? give(x * y) : give(a / b);
    case Fn::Floor:
      return kIsReal ? give(std::floor(a)) : give(a);
    case Fn::Ceil:
      return kIsReal ? give(std::ceil(a)) : give(a);
    case Fn::Min:
      return give(std::isnan(a) || a < b ? a : b);
    case Fn::Max:
      return give(std::isnan(a) || a > b ? a : b);
    case Fn::Equal:
      return give(a == b);
    case Fn::Less:
      return give(a < b);
    case Fn::LessEqual:
      return give(a <= b);
    case Fn::Not:
      return give(a == 0);
    case Fn::And:
      return give(a != 0 && b != 0);
    case Fn::Or:
      return give(a != 0 || b != 0);
    default:
      return give(a);  // A Cast.
  }
}

}  // namespace

std::optional<Formula> formula_for(const Graph& graph, const Uses& uses, ValueId value,
                                   const std::function<bool(ValueId)>& is_at_hand) {
  return graph[value].count() == 1 ? FormulaWriter(graph, uses, is_at_hand).write(value) : std::nullopt;
}

bool is_exact(const Instruction& step) {
  constexpr DType kTypes[] = {DType::Bool, DType::I32, DType::I64, DType::F32};
  constexpr Fn kOfAny[] = {Fn::Input, Fn::Constant, Fn::Cast, Fn::Select, Fn::Equal, Fn::Less, Fn::LessEqual};
  constexpr Fn kOfNumbers[] = {Fn::Neg, Fn::Add, Fn::Sub, Fn::Mul, Fn::Div, Fn::Floor, Fn::Ceil, Fn::Min, Fn::Max};
  constexpr Fn kOfFlags[] = {Fn::Not, Fn::And, Fn::Or};
  const auto among = [&](std::span<const Fn> functions) { return std::ranges::count(functions, step.function) > 0; };
  return std::ranges::count(kTypes, step.type) > 0 &&
         (among(kOfAny) || (step.type == DType::Bool ? among(kOfFlags) : among(kOfNumbers)));
}

Scalar compute(const Expr& expr, const Instruction& step, std::span<const Scalar> results) {
  if (step.function == Fn::Constant) {
    return step.type == DType::F32 ? Scalar{.real = static_cast<float>(step.real)} : scalar_of(step.type, step.integer);
  }
  const Scalar a = results[step.operands[0]];
  if (step.function == Fn::Select) return results[step.operands[a.flag != 0 ? 1 : 2]];
  const Scalar b = results[step.operands[arity_of(step.function) - 1]];
  const DType type = expr.code[step.operands[0]].type;
  return type == DType::F32 ? applied(step, a.real, b.real) : applied(step, a.integer(type), b.integer(type));
}

}  // namespace pn::flow
