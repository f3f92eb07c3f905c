#include "precision/hazards.h"

#include <algorithm>
#include <cmath>

namespace pn::precision {
namespace {

constexpr float kLargestHalf = 65504;
constexpr int64_t kLeastTableElements = 8192;
/// Below this, even a tensor's largest elements are close to FP16's subnormals.
constexpr float kSmallestHalfScale = 0x1p-12F;

bool fits_half(float magnitude, float headroom) {
  return magnitude * headroom <= kLargestHalf && (magnitude == 0 || magnitude >= kSmallestHalfScale);
}

bool gives_unbounded(const Expr& expr, const Node& node, const std::vector<bool>& unbounded) {
  std::vector<bool> results;
  for (const Instruction& step : expr.code) {
    const auto operand = [&](int i) -> const Instruction& { return expr.code[step.operands[i]]; };
    const auto is_limit = [&](int i) {
      return (step.function == Fn::Min || step.function == Fn::Max) && operand(i).function == Fn::Constant;
    };
    bool result = false;
    for (int i = 0; i < arity_of(step.function); ++i) result = result || (results[step.operands[i]] && !is_limit(i));
    switch (step.function) {
      case Fn::Input:
        result = unbounded[node.inputs[step.integer]];
        break;
      case Fn::Constant:
        result = std::isfinite(step.real) && std::abs(step.real) * kHeadroom > kLargestHalf;
        break;
      case Fn::Cast:
        result = is_float(operand(0).type) ? result : size_of(operand(0).type) > 1;
        break;
      case Fn::Mul:
        result = result || operand(0) == operand(1);
        break;
      case Fn::Exp:
      case Fn::Pow:
      case Fn::Sinh:
      case Fn::Cosh:
      case Fn::Tan:
        result = true;
        break;
      case Fn::Sign:
      case Fn::Sqrt:
      case Fn::Log:
      case Fn::Erf:
      case Fn::Sin:
      case Fn::Cos:
      case Fn::Tanh:
      case Fn::Sigmoid:
      case Fn::Dequantize:
        result = false;
        break;
      default:
        break;
    }
    results.push_back(result && is_float(step.type));
  }
  return results.back();
}

bool needs_exact_operands(const Expr& expr) {
  return std::ranges::any_of(expr.code, [&](const Instruction& step) {
    constexpr Fn kSensitive[] = {Fn::Floor, Fn::Ceil, Fn::Round, Fn::Mod, Fn::Rem, Fn::Sin, Fn::Cos};
    const bool truncates = step.function == Fn::Cast && !is_float(step.type);
    return (truncates || std::ranges::count(kSensitive, step.function) > 0) &&
           is_float(expr.code[step.operands[0]].type);
  });
}

bool only_multiplies(const Expr& expr, int64_t input) {
  return std::ranges::all_of(expr.code, [&](const Instruction& step) {
    return step.function == Fn::Mul ||
           std::none_of(step.operands.begin(), step.operands.begin() + arity_of(step.function), [&](auto operand) {
             return expr.code[operand].function == Fn::Input && expr.code[operand].integer == input;
           });
  });
}

bool sums_without_bound(const Node& node) {
  const auto* reduce = node.as<op::Reduce>();
  const auto* recurrent = node.as<op::Recurrent>();
  return node.as<op::Accumulate>() || (recurrent && recurrent->cell == op::Recurrent::Cell::Relu) ||
         (reduce && (reduce->combine == op::Combine::Sum || reduce->combine == op::Combine::Product));
}

}  // namespace

Hazards::Hazards(const Graph& graph, const Owners& owners, const Measurements& measured)
    : graph_(graph),
      owners_(owners),
      measured_(measured),
      unbounded_(graph.values.size()),
      exact_(graph.values.size()),
      raw_(graph.values.size(), true),
      waves_(graph.values.size(), true) {
  mark_unbounded();
  mark_exact();
  for (const Node& node : graph.nodes) {
    const bool raw = !is_layer(node) && std::ranges::all_of(node.inputs, [&](ValueId id) { return raw_[id]; });
    const auto* map = node.as<op::Map>();
    const Fn last = map ? map->expr.code.back().function : Fn::Input;
    for (const ValueId output : node.outputs) {
      raw_[output] = raw;
      waves_[output] = last == Fn::Sin || last == Fn::Cos;
    }
  }
}

void Hazards::mark_unbounded() {
  for (const Node& node : graph_.nodes) {
    if (is_layer(node) || node.as<op::Softmax>() || node.as<op::Normalize>()) continue;
    for (const ValueId input : node.inputs) {
      if (graph_[input].constant) unbounded_[input] = magnitude(input) * kHeadroom > kLargestHalf;
    }
    const auto* map = node.as<op::Map>();
    const auto* pad = node.as<op::Pad>();
    unbounded_[node.outputs[0]] =
        map ? gives_unbounded(map->expr, node, unbounded_)
            : sums_without_bound(node) || (pad && std::abs(pad->value) > kLargestHalf) ||
                  std::ranges::any_of(node.inputs, [&](ValueId id) { return unbounded_[id]; });
  }
}

void Hazards::mark_exact() {
  const auto is_factor = [&](ValueId owner) {
    return std::ranges::any_of(owners_.reads(owner),
                               [&](const auto& read) { return is_layer(graph_.nodes[read.node]); });
  };
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    // A recurrent layer would feed the rounding of its weights and states back at every step.
    for (size_t i = 1; node->as<op::Recurrent>() && i < 4; ++i) exact_[owners_[node->inputs[i]]] = true;
    const auto* map = node->as<op::Map>();
    const bool inherits = exact_[node->outputs[0]] && !is_layer(*node) && !is_factor(node->outputs[0]);
    const bool picks_boxes = node->as<op::Suppress>() || node->as<op::PickBoxes>();
    if (!inherits && !(map && needs_exact_operands(map->expr)) && !picks_boxes) continue;
    for (const ValueId input : node->inputs) exact_[owners_[input]] = is_float(graph_[input].type);
  }
}

float Hazards::magnitude(ValueId owner) const {
  const Value& value = graph_[owner];
  if (value.constant && value.type == DType::F32) return largest_magnitude(*value.constant);
  return measured_[owner] ? measured_[owner]->magnitude() : -1;
}

std::string Hazards::against_factor(ValueId value, DType type) const {
  if (type != DType::F16) return {};
  const ValueId owner = owners_[value];
  const bool is_weight = graph_[owner].constant.has_value();
  const float reach = magnitude(owner);
  if (reach < 0) return unbounded_[owner] ? "nothing bounds its input, and no data shows its range" : "";
  if (fits_half(reach, is_weight ? 1 : kHeadroom)) return {};
  return fmt::format("its {} {:.4g}, {} for fp16", is_weight ? "weights reach" : "input reaches", reach,
                     reach < 1 ? "too small" : "too large");
}

// Rounding sines and cosines is no worse than rounding the activations that they scale, and kernels read as many.
bool Hazards::is_rotation_table(ValueId owner) const {
  const auto scales_activations = [&](const Owners::Read& read) {
    const Node& reader = graph_.nodes[read.node];
    const auto* map = reader.as<op::Map>();
    return map != nullptr && !raw_[reader.outputs[0]] && only_multiplies(map->expr, int64_t(read.operand));
  };
  return waves_[owner] && graph_[owner].count().high() >= kLeastTableElements &&
         std::ranges::all_of(owners_.reads(owner), scales_activations) &&
         (!graph_[owner].constant || (magnitude(owner) > 0.5F && magnitude(owner) <= 1));
}

bool Hazards::allow_storage(ValueId owner, DType type) const {
  if (unbounded_[owner] || exact_[owner] || (raw_[owner] && !is_rotation_table(owner))) return false;
  float reach = magnitude(owner);
  if (const auto& reads = owners_.reads(owner); reach < 0 && !reads.empty()) {
    reach = magnitude(graph_.nodes[reads.front().node].outputs[0]);  // Its epilogue was measured in its place.
  }
  return type != DType::F16 || reach < 0 || fits_half(reach, kHeadroom);
}

}  // namespace pn::precision
