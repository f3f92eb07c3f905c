// A dynamically quantised model multiplies (q - zero) by whole-number weights, where q has 8 bits and the zero point
// may be known only at run time. INT8 kernels need a constant one, so this moves the difference behind the product:
//   (q - zero) W = (q - middle) (W - shift) + (middle - zero) sum(W) + sum(q - middle) shift
// Every term is a whole number that FP32 holds, so the result does not change by a bit.
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kNarrowIntegerProducts(
    {.name = "narrow_integer_products",
     .help = "Give the matrix products of a dynamically quantised model a form that can run in INT8."});

/// The 8-bit value that `value` is a cast of, or kNone.
ValueId uncast_bytes(const Rewriter& graph, ValueId value) {
  const Node* cast = graph.made_by(value, Fn::Cast);
  const DType type = cast ? graph[cast->inputs[0]].logical_type() : DType::F32;
  return type == DType::U8 || type == DType::I8 ? cast->inputs[0] : kNone;
}

double middle_of(DType bytes) { return bytes == DType::U8 ? 128 : 0; }

/// Whether `zero` is, for each row, one number that `bytes` can hold.
bool is_zero_point(const Rewriter& graph, ValueId zero, DType bytes) {
  if (!graph.shape(zero).empty() && graph.shape(zero).back() != 1) return false;
  if (const Tensor* numbers = graph.constant(zero)) {
    return std::ranges::all_of(numbers->as<float>(), [&](float number) {
      return number == std::floor(number) && number >= middle_of(bytes) - 128 && number <= middle_of(bytes) + 127;
    });
  }
  const ValueId source = uncast_bytes(graph, zero);
  return source != kNone && graph[source].logical_type() == bytes;
}

struct CentredBytes {
  ValueId bytes = kNone;
  ValueId zero = kNone;           // Stays so for 0.
  std::vector<op::Slice> slices;  // Of the summed axis, the last one first. Importing splits long sums.
};

std::optional<CentredBytes> match_centred(const Rewriter& graph, ValueId value) {
  CentredBytes found;
  for (const Node* cut; (cut = graph.made_by<op::Slice>(value)) != nullptr; value = cut->inputs[0]) {
    const op::Slice& slice = found.slices.emplace_back(*cut->as<op::Slice>());
    for (size_t axis = 0; axis + 1 < slice.shape.size(); ++axis) {
      if (slice.shape[axis] != graph.shape(cut->inputs[0])[axis] || slice.steps[axis] != 1) return std::nullopt;
    }
  }
  const Node* difference = graph.made_by(value, Fn::Sub);
  found.bytes = uncast_bytes(graph, difference ? difference->inputs[0] : value);
  if (found.bytes == kNone || graph.shape(found.bytes) != graph.shape(value)) return std::nullopt;
  if (!difference) return found;
  found.zero = difference->inputs[1];
  return is_zero_point(graph, found.zero, graph[found.bytes].logical_type()) ? std::optional(found) : std::nullopt;
}

struct ShiftedWeights {
  Tensor steps;         // W - shift, within INT8.
  Tensor shifts, sums;  // For each column. The sums are of W.
};

/// Nothing unless the weights are whole, each column spans at most 256 steps, and no term can pass 2^24.
std::optional<ShiftedWeights> shift_into_int8(const Tensor& weights) {
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const std::span<const float> from = weights.as<float>();
  std::vector<float> lowest(from.begin(), from.begin() + columns);
  std::vector<float> highest = lowest;
  for (int64_t i = 0; i < weights.count(); ++i) {
    if (from[i] != std::floor(from[i]) || std::abs(from[i]) > 255) return std::nullopt;
    lowest[i % columns] = std::min(lowest[i % columns], from[i]);
    highest[i % columns] = std::max(highest[i % columns], from[i]);
  }
  ShiftedWeights result{Tensor(DType::F32, weights.shape()), Tensor::filled(DType::F32, {columns}, 0),
                        Tensor::filled(DType::F32, {columns}, 0)};
  const std::span<float> shifts = result.shifts.as<float>();
  for (int64_t column = 0; column < columns; ++column) {
    if (highest[column] - lowest[column] > 255) return std::nullopt;
    shifts[column] = std::clamp(0.0F, highest[column] - 127, lowest[column] + 128);
  }
  const std::span<float> steps = result.steps.as<float>();
  const std::span<float> sums = result.sums.as<float>();
  std::vector<double> reach(columns);
  for (int64_t row = 0, i = 0; row < depth; ++row) {
    for (int64_t column = 0; column < columns; ++column, ++i) {
      steps[i] = from[i] - shifts[column];
      sums[column] += from[i];
      reach[column] += std::max(std::abs(from[i]), std::abs(steps[i]));
    }
  }
  // A kernel may sum the bytes themselves, which reach 255, and the shift's term is the difference of two such sums.
  return std::ranges::max(reach) * 256 <= 0x1p24 ? std::optional(result) : std::nullopt;
}

ValueId narrowed_product(Rewriter& graph, const Node& product, const CentredBytes& input,
                         const ShiftedWeights& weights) {
  const DType type = graph[input.bytes].logical_type();
  ValueId x = graph.apply(Fn::Dequantize, {input.bytes, graph.add_scalar(1), graph.add_scalar(middle_of(type), type)});
  for (auto slice = input.slices.rbegin(); slice != input.slices.rend(); ++slice) x = graph.add(*slice, {x});
  // Under a new name, since a route's tactic for the old layer may not suit it.
  ValueId sum = graph.add(op::MatMul{}, {x, graph.add_constant(weights.steps)}, product.name + "/narrow");
  const auto add_term = [&](ValueId for_rows, const Tensor& for_columns) {
    sum = graph.apply(Fn::Add, {sum, graph.apply(Fn::Mul, {for_rows, graph.add_constant(for_columns)})});
  };
  if (std::ranges::any_of(weights.shifts.as<float>(), [](float shift) { return shift != 0; })) {
    add_term(graph.add(op::Reduce{op::Combine::Sum, {graph[x].rank() - 1}}, {x}), weights.shifts);
  }
  const ValueId middle = graph.add_scalar(middle_of(type));
  add_term(input.zero == kNone ? middle : graph.apply(Fn::Sub, {middle, input.zero}), weights.sums);
  return sum;
}

}  // namespace

bool narrow_integer_products(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "narrow", [&](Rewriter& rewriter, const Node& node) {
    // The cast back to integers is what keeps the terms in FP32 at every precision.
    if (function_of(node) != Fn::Cast || rewriter[node.outputs[0]].type != DType::I32) return kNone;
    const Node* product = rewriter.used_once(node.inputs[0]) ? rewriter.made_by<op::MatMul>(node.inputs[0]) : nullptr;
    const Tensor* weights = product ? rewriter.constant(product->inputs[1]) : nullptr;
    if (!product || !weights || weights->type() != DType::F32 || weights->shape().size() != 2) return kNone;
    const std::optional<CentredBytes> input = match_centred(rewriter, product->inputs[0]);
    if (!input || weights->count() == 0 || !choices.on(kNarrowIntegerProducts)) return kNone;
    const std::optional<ShiftedWeights> shifted = shift_into_int8(*weights);
    return shifted ? rewriter.cast(narrowed_product(rewriter, *product, *input, *shifted), DType::I32) : kNone;
  });
}

}  // namespace pn::passes
