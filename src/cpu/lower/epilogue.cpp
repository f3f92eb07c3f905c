#include "cpu/lower/epilogue.h"

#include <algorithm>
#include <cmath>

#include "cpu/runtime/program.h"

namespace pn::cpu {
namespace {

const Knob kFuseEpilogue({.name = "cpu:fuse_epilogue",
                          .per_site = true,
                          .help = "Apply a layer's bias, activation and residual before its results leave the cache."});

/// Strips a Map's instructions from its result inwards.
class Peeler {
 public:
  Peeler(const Node& map, ValueId core)
      : code_(map.as<op::Map>()->expr.code), inputs_(map.inputs), core_(core), at_(std::ssize(code_) - 1) {}

  [[nodiscard]] bool reached_core() const { return input_at(at_) == core_; }

  /// Strips `function(rest, another input)`, in either order, and gives that input.
  ValueId operand_of(Fn function) {
    if (code_[at_].function != function) return kNone;
    for (const int side : {0, 1}) {
      const ValueId other = input_at(code_[at_].operands[side]);
      const int32_t rest = code_[at_].operands[1 - side];
      if (other == kNone || other == core_ || (input_at(rest) != kNone && input_at(rest) != core_)) continue;
      at_ = rest;
      return other;
    }
    return kNone;
  }

  /// Strips a Q/DQ pair of the core.
  std::optional<Format> rounding() {
    const std::optional<GridRounding> grid = grid_rounding_at(code_, at_);
    if (!grid || input_at(grid->operand) != core_) return std::nullopt;
    at_ = grid->operand;
    return Format{grid->type, true, grid->scale, grid->zero_point};
  }

  void strip_activation(Epilogue& epilogue) {
    static constexpr std::pair<Fn, Activation> kPlain[] = {{Fn::Sigmoid, Activation::Sigmoid},
                                                           {Fn::Silu, Activation::Silu},
                                                           {Fn::Gelu, Activation::Gelu},
                                                           {Fn::GeluTanh, Activation::GeluTanh},
                                                           {Fn::HardSwish, Activation::HardSwish}};
    for (const auto& [function, activation] : kPlain) {
      if (code_[at_].function != function) continue;
      epilogue.activation = activation;
      at_ = code_[at_].operands[0];
      return;
    }
    if (!strip_leaky(epilogue)) strip_clamp(epilogue);
  }

 private:
  [[nodiscard]] ValueId input_at(int32_t position) const {
    return code_[position].function == Fn::Input ? inputs_[code_[position].integer] : kNone;
  }
  [[nodiscard]] bool same(int32_t a, int32_t b) const { return a == b || code_[a] == code_[b]; }
  [[nodiscard]] bool is_zero(int32_t position) const {
    return code_[position].function == Fn::Constant && code_[position].real == 0;
  }

  /// For `function(rest, constant)` in either order: the rest and the constant.
  [[nodiscard]] std::optional<std::pair<int32_t, float>> with_constant(int32_t position, Fn function) const {
    const Instruction& step = code_[position];
    for (int side = 0; side < 2 && step.function == function; ++side) {
      const Instruction& other = code_[step.operands[side]];
      if (other.function == Fn::Constant && !std::isnan(other.real)) return {{step.operands[1 - side], other.real}};
    }
    return std::nullopt;
  }

  /// x < 0 ? slope * x : x, its mirror image, or max(x, slope * x).
  bool strip_leaky(Epilogue& epilogue) {
    const Instruction& step = code_[at_];
    const auto accept = [&](int32_t x, int32_t scaled, bool any_slope) {
      const auto product = with_constant(scaled, Fn::Mul);
      if (!product || !same(product->first, x)) return false;
      if (!any_slope && (product->second <= 0 || product->second > 1)) return false;
      epilogue.activation = Activation::Leaky;
      epilogue.low = product->second;
      at_ = x;
      return true;
    };
    const auto [first, second, third] = step.operands;
    if (step.function == Fn::Max) return accept(first, second, false) || accept(second, first, false);
    if (step.function != Fn::Select) return false;
    const Instruction& test = code_[first];
    if (test.function != Fn::Less && test.function != Fn::LessEqual) return false;
    if (is_zero(test.operands[1]) && same(test.operands[0], third)) return accept(third, second, true);
    return is_zero(test.operands[0]) && same(test.operands[1], second) && accept(second, third, true);
  }

  void strip_clamp(Epilogue& epilogue) {
    float low = -INFINITY;
    float high = INFINITY;
    for (;; epilogue.activation = Activation::Clamp) {
      if (code_[at_].function == Fn::Relu) {
        low = std::clamp(0.0F, low, high);
        at_ = code_[at_].operands[0];
      } else if (const auto floor = with_constant(at_, Fn::Max)) {
        low = std::clamp(floor->second, low, high);
        at_ = floor->first;
      } else if (const auto ceiling = with_constant(at_, Fn::Min)) {
        high = std::clamp(ceiling->second, low, high);
        at_ = ceiling->first;
      } else {
        break;
      }
    }
    epilogue.low = low;
    epilogue.high = high;
  }

  const std::vector<Instruction>& code_;
  const std::vector<ValueId>& inputs_;
  ValueId core_;
  int32_t at_;
};

/// Whether `value` is absent, or is a constant that covers the axes of `shape` from `first_axis` on, and no others.
bool covers_last_axes(const Graph& graph, ValueId value, const Sizes& shape, int64_t first_axis) {
  if (value == kNone) return true;
  Sizes padded = graph[value].shape;
  padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  Sizes wanted = shape;
  std::fill_n(wanted.begin(), first_axis, 1);
  return graph[value].constant && padded == wanted;
}

std::optional<Epilogue> match_epilogue(const Graph& graph, const Node& core, const Node& map) {
  const Sizes& shape = graph[core.outputs[0]].shape;
  Peeler peeler(map, core.outputs[0]);
  Epilogue epilogue;
  if (const auto* normalize = core.as<op::Normalize>()) {
    epilogue.bias = peeler.operand_of(Fn::Add);
    epilogue.gain = peeler.operand_of(Fn::Mul);
    const bool fits = covers_last_axes(graph, epilogue.bias, shape, normalize->first_axis) &&
                      covers_last_axes(graph, epilogue.gain, shape, normalize->first_axis);
    return fits && peeler.reached_core() ? std::optional(epilogue) : std::nullopt;
  }
  const auto take_addends = [&](bool before_activation) {
    for (ValueId added = peeler.operand_of(Fn::Add); added != kNone; added = peeler.operand_of(Fn::Add)) {
      const bool is_bias = (core.as<op::MatMul>() || core.as<op::PackedMatMul>()) && epilogue.bias == kNone &&
                           before_activation && covers_last_axes(graph, added, shape, std::ssize(shape) - 1);
      if (!is_bias && epilogue.residual != kNone) return false;
      (is_bias ? epilogue.bias : epilogue.residual) = added;
      if (!is_bias) epilogue.residual_first = before_activation;
    }
    return true;
  };
  Peeler probe = peeler;
  while (probe.operand_of(Fn::Add) != kNone) {
  }
  probe.rounding();
  if (!probe.reached_core()) {
    if (!take_addends(false)) return std::nullopt;
    peeler.strip_activation(epilogue);
  }
  if (!take_addends(true)) return std::nullopt;
  if (core.as<op::Conv>()) epilogue.rounding = peeler.rounding();
  return peeler.reached_core() ? std::optional(epilogue) : std::nullopt;
}

}  // namespace

bool is_real(const Value& value) {
  if (value.constant) return is_float(value.logical_type()) && value.type != DType::F64;
  return Format::of(value).is_real();
}

std::vector<Epilogue> find_epilogues(const Graph& graph, const Uses& uses, Decisions& decisions) {
  std::vector<Epilogue> epilogues(graph.nodes.size());
  std::vector<bool> taken(graph.nodes.size());
  const auto all_real = [&](const Node& node) {
    const auto usable = [&](ValueId id) { return is_real(graph[id]) && graph[id].count() != 0; };
    return std::ranges::all_of(std::span(node.inputs).first(node.as<op::PackedMatMul>() ? 2 : node.inputs.size()),
                               usable) &&
           usable(node.outputs[0]);
  };
  // Backwards, so that of two products that meet in one sum, the later takes the earlier as its residual.
  for (NodeId id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
    const Node& core = graph.nodes[id];
    const bool is_packed = core.as<op::PackedMatMul>() != nullptr;
    if (!core.as<op::Conv>() && !core.as<op::ConvTranspose>() && !core.as<op::MatMul>() && !is_packed &&
        !core.as<op::Normalize>()) {
      continue;
    }
    const NodeId reader = uses.only_reader(core.outputs[0]);
    if (reader == kNone || taken[reader]) continue;
    const Node& map = graph.nodes[reader];
    if (!map.as<op::Map>() || !all_real(core) || !all_real(map)) continue;
    const auto is_wide = [](const Instruction& step) { return step.type == DType::F64; };
    if (graph[map.outputs[0]].shape != graph[core.outputs[0]].shape ||
        std::ranges::any_of(map.as<op::Map>()->expr.code, is_wide)) {
      continue;
    }
    const std::optional<Epilogue> epilogue = match_epilogue(graph, core, map);
    if (!epilogue || !decisions.on(kFuseEpilogue, core.name)) continue;
    epilogues[id] = *epilogue;
    epilogues[id].map = reader;
    taken[reader] = true;
  }
  return epilogues;
}

}  // namespace pn::cpu
