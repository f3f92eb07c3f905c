#include "cpu/lower/narrow_storage.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/lower/epilogue.h"
#include "cpu/lower/lowering.h"
#include "graph/narrow_floats.h"

namespace pn::cpu {
namespace {

const Knob kExactHalves(
    {.name = "cpu:exact_halves",
     .help = "Keep the weights of a product with few rows in FP16 or BF16, where that holds them exactly."});
const Knob kRoundEarly({.name = "cpu:round_early",
                        .help = "Let an INT8 layer of a Q/DQ model write bytes, so that its activation is a table."});

constexpr int64_t kLeastHalvedWeights = 1 << 16;

std::optional<Tensor> as_exact_halves(const Tensor& weights) {
  const std::span<const float> from = weights.as<float>();
  const auto is_half = [](float weight) { return half_to_float(float_to_half(weight)) == weight; };
  const auto is_bfloat = [](float weight) {
    return std::bit_cast<uint32_t>(weight) % 0x10000 == 0 && !std::isnan(weight);
  };
  if (std::ranges::all_of(from, is_half)) return weights.converted(DType::F16);
  if (std::ranges::all_of(from, is_bfloat)) return weights.converted(DType::BF16);
  return std::nullopt;
}

/// Many FP32 files were trained or published in 16 bits, and a decoder's step takes as long as reading its weights.
void halve_weights(Graph& graph, const Uses& uses, const Node& product, Choices& choices) {
  Value& weights = graph[product.inputs[1]];
  if (!product.as<op::MatMul>() || !weights.constant || weights.type != DType::F32 || weights.rank() != 2 ||
      weights.constant->count() < kLeastHalvedWeights || uses.only_reader(product.inputs[1]) == kNone ||
      graph[product.inputs[0]].type != DType::F32 || !has_few_rows(graph[product.inputs[0]])) {
    return;
  }
  std::optional<Tensor> halves = as_exact_halves(*weights.constant);
  if (!halves || !choices.on(kExactHalves)) return;
  weights.type = halves->type();
  weights.constant = std::move(halves);
}

/// Weights that came on a coarser grid than INT8's may have been stretched to fill it. Smaller ones multiply faster
/// on AVX2, so each channel's common factor moves into its scale.
void shrink_steps(Value& weights) {
  if (!weights.constant || weights.type != DType::I8 || !weights.quantization || weights.count() == 0) return;
  Quantization& grid = *weights.quantization;
  const int64_t channels = std::ssize(grid.scales);
  if (grid.zero_point != 0 || channels < 2) return;
  const std::span<const int8_t> from = std::as_const(*weights.constant).as<int8_t>();
  const int64_t run = dense_strides(weights.constant->shape())[grid.axis];
  Tensor steps;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto while_in_channel = [&](const auto& visit) {
      for (int64_t first = channel * run; first < std::ssize(from); first += channels * run) {
        for (int64_t i = first; i < first + run; ++i) {
          if (!visit(i)) return;
        }
      }
    };
    int factor = 0;
    while_in_channel([&](int64_t i) {
      if (factor == 0 || from[i] % factor != 0) factor = std::gcd(factor, int{from[i]});
      return factor != 1;
    });
    if (factor < 2) continue;
    if (steps.count() == 0) steps = Tensor::from_bytes(DType::I8, weights.constant->shape(), weights.constant->bytes());
    while_in_channel([&, to = steps.as<int8_t>()](int64_t i) {
      to[i] = static_cast<int8_t>(from[i] / factor);
      return true;
    });
    grid.scales[channel] *= static_cast<float>(factor);
  }
  if (steps.count() > 0) weights.constant = steps;
}

/// For a Map that reads a product only through a Q/DQ pair, and goes on to round again.
void store_first_rounding(Graph& graph, const Uses& uses, const Node& product, Choices& choices) {
  const ValueId sums = product.outputs[0];
  const NodeId reader = uses.only_reader(sums);
  if (!graph[product.inputs[1]].quantization || graph[sums].type != DType::F32 || reader == kNone) return;
  Node& node = graph.nodes[reader];
  if (!node.as<op::Map>() || node.inputs.size() != 1 || !graph[node.outputs[0]].quantization) return;
  std::vector<Instruction>& code = std::get<op::Map>(node.op).expr.code;
  const auto pair = std::ranges::find(code, Fn::Dequantize, &Instruction::function);
  const auto grid = pair == code.end() ? std::nullopt : grid_rounding_at(code, pair - code.begin());
  if (!grid || code[grid->operand].function != Fn::Input) return;
  const auto reads = [&](auto is_source) {
    int64_t count = 0;
    for (const Instruction& step : code) {
      count += std::count_if(step.operands.begin(), step.operands.begin() + arity_of(step.function), is_source);
    }
    return count;
  };
  // With no second rounding, the product could take the rest as its epilogue and skip the storing.
  if (reads([&](int32_t at) { return code[at].function == Fn::Input; }) != 1 ||
      std::ranges::count(code, Fn::Quantize, &Instruction::function) < 2 ||
      reads([&](int32_t at) { return at == pair->operands[0]; }) != 1 || !choices.on(kRoundEarly)) {
    return;
  }
  *pair = {.function = Fn::Input, .type = DType::F32};
  graph[sums].type = grid->type;
  graph[sums].quantization = {.scales = {grid->scale}, .zero_point = grid->zero_point};
}

}  // namespace

Graph with_narrow_storage(Graph graph, const InstructionSet& isa, Choices& choices) {
  const Uses uses(graph);
  for (const Node& node : graph.nodes) {
    if (!node.as<op::MatMul>() && !node.as<op::Conv>()) continue;
    halve_weights(graph, uses, node, choices);
    if (isa.groups_steps) shrink_steps(graph[node.inputs[1]]);
    store_first_rounding(graph, uses, node, choices);
  }
  return graph;
}

}  // namespace pn::cpu
