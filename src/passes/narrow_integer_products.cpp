// A dynamically quantised model multiplies (q - zero) by whole-number weights, where q has 8 bits and the zero point
// may be known only at run time. INT8 kernels need a constant one, so this moves the difference behind the product:
//   (q - zero) W = (q - middle) (W - shift) + (middle - zero) sum(W) + sum(q - middle) shift
// Every term is a whole number that FP32 holds, so the result does not change by a bit.
// A convolution's padding must count as q - zero = 0, so its bytes are padded with the zero point beforehand.
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kNarrowIntegerProducts(
    {.name = "narrow_integer_products",
     .help = "Give the matrix products of a dynamically quantised model a form that can run in INT8."});
const Knob kNarrowIntegerConvolutions(
    {.name = "cpu:narrow_integer_convolutions",
     .help = "Give the convolutions of a dynamically quantised model a form that can run in INT8."});
const Knob kNarrowIntegerConvolutionsOnGpu({.name = "cuda:narrow_integer_convolutions",
                                            .help = kNarrowIntegerConvolutions->help});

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

std::optional<CentredBytes> match_centred(const Rewriter& graph, ValueId value, size_t summed_axis) {
  CentredBytes found;
  for (const Node* cut; (cut = graph.made_by<op::Slice>(value)) != nullptr; value = cut->inputs[0]) {
    const op::Slice& slice = found.slices.emplace_back(*cut->as<op::Slice>());
    for (size_t axis = 0; axis < slice.shape.size(); ++axis) {
      if (axis == summed_axis) continue;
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

ValueId less_middle(Rewriter& graph, ValueId bytes) {
  const DType type = graph[bytes].logical_type();
  return graph.apply(Fn::Dequantize, {bytes, graph.add_scalar(1), graph.add_scalar(middle_of(type), type)});
}

ValueId plus_term(Rewriter& graph, ValueId sum, ValueId for_rows, const Tensor& for_columns) {
  return graph.apply(Fn::Add, {sum, graph.apply(Fn::Mul, {for_rows, graph.add_constant(for_columns)})});
}

ValueId middle_less_zero(Rewriter& graph, const CentredBytes& input) {
  const ValueId middle = graph.add_scalar(middle_of(graph[input.bytes].logical_type()));
  return input.zero == kNone ? middle : graph.apply(Fn::Sub, {middle, input.zero});
}

bool is_shifted(const ShiftedWeights& weights) {
  return std::ranges::any_of(weights.shifts.as<float>(), [](float shift) { return shift != 0; });
}

ValueId narrowed_product(Rewriter& graph, const Node& product, const CentredBytes& input,
                         const ShiftedWeights& weights) {
  ValueId x = less_middle(graph, input.bytes);
  for (auto slice = input.slices.rbegin(); slice != input.slices.rend(); ++slice) x = graph.add(*slice, {x});
  // Under a new name, since a route's tactic for the old layer may not suit it.
  ValueId sum = graph.add(op::MatMul{}, {x, graph.add_constant(weights.steps)}, product.name + "/narrow");
  if (is_shifted(weights)) {
    sum = plus_term(graph, sum, graph.add(op::Reduce{op::Combine::Sum, {graph[x].rank() - 1}}, {x}), weights.shifts);
  }
  return plus_term(graph, sum, middle_less_zero(graph, input), weights.sums);
}

/// Of FP32 numbers, seen as that many rows.
Tensor transposed_rows(const Tensor& matrix, int64_t rows) {
  const int64_t columns = matrix.count() / rows;
  Tensor result(DType::F32, {columns, rows});
  const std::span<const float> from = matrix.as<float>();
  const std::span<float> to = result.as<float>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) to[column * rows + row] = from[row * columns + column];
  }
  return result;
}

ValueId padded_with_zero_point(Rewriter& graph, const CentredBytes& input, const op::Window& window) {
  const DType type = graph[input.bytes].logical_type();
  const ValueId zero =
      input.zero == kNone ? graph.add_scalar(0, type) : graph.cast(graph.reshape(input.zero, {}), type);
  ValueId bytes = input.bytes;
  for (size_t axis = window.strides.size(); axis-- > 0;) {
    const auto border = [&](int64_t amount) {
      Sizes shape = graph.shape(bytes);
      shape[axis + 2] = amount;
      return graph.broadcast(zero, shape);
    };
    std::vector<ValueId> parts{bytes};
    if (window.pad_before[axis] > 0) parts.insert(parts.begin(), border(window.pad_before[axis]));
    if (window.pad_after[axis] > 0) parts.push_back(border(window.pad_after[axis]));
    if (parts.size() > 1) bytes = graph.add(op::Concat{static_cast<int64_t>(axis) + 2}, parts);
  }
  return bytes;
}

/// The sum of all that each output reads. Channels are summed first, by a layer that can read 8 bits too.
ValueId window_totals(Rewriter& graph, ValueId x, const Shape& filter, const op::Window& window, Sizes outputs) {
  const size_t axes = window.strides.size();
  Shape ones(filter.size(), 1);
  ones[1] = filter[1];
  ValueId totals = graph.add(
      op::Conv{{Shape(axes, 1), Shape(axes, 1), Shape(axes), Shape(axes)}},
      {x, graph.add_constant(Tensor::filled(DType::F32, ones, 1)), graph.add_constant(Tensor(DType::F32, {1}))});
  for (size_t axis = 2; axis < filter.size(); ++axis) {
    op::Slice tap{Sizes(filter.size()), Shape(filter.size(), 1), graph.shape(totals)};
    tap.steps[axis] = window.strides[axis - 2];
    tap.shape[axis] = outputs[axis];
    ValueId sum = graph.add(tap, {totals});
    for (int64_t i = 1; i < filter[axis]; ++i) {
      tap.starts[axis] += window.dilations[axis - 2];
      sum = graph.apply(Fn::Add, {sum, graph.add(tap, {totals})});
    }
    totals = sum;
  }
  return totals;
}

ValueId narrowed_convolution(Rewriter& graph, const Node& product, const CentredBytes& input,
                             const ShiftedWeights& weights) {
  op::Window window = product.as<op::Conv>()->window;
  const Shape filter = graph.shape(product.inputs[1]).numbers();
  ValueId x = less_middle(graph, padded_with_zero_point(graph, input, window));
  window.pad_before = window.pad_after = Shape(window.strides.size(), 0);
  for (auto slice = input.slices.rbegin(); slice != input.slices.rend(); ++slice) {
    op::Slice part = *slice;
    std::copy(graph.shape(x).begin() + 2, graph.shape(x).end(), part.shape.begin() + 2);
    x = graph.add(part, {x});
  }
  const Tensor steps = transposed_rows(weights.steps, weights.steps.shape()[0]).reshaped(filter);
  ValueId sum =
      graph.add(op::Conv{window}, {x, graph.add_constant(steps), product.inputs[2]}, product.name + "/narrow");
  Shape by_channel(filter.size() - 1, 1);
  by_channel[0] = filter[0];
  if (is_shifted(weights)) {
    const ValueId totals = window_totals(graph, x, filter, window, graph.shape(sum));
    sum = plus_term(graph, sum, totals, weights.shifts.reshaped(by_channel));
  }
  return plus_term(graph, sum, middle_less_zero(graph, input), weights.sums.reshaped(by_channel));
}

/// The product with constant FP32 weights whose sums `node` casts back to integers, or null.
/// That cast is what keeps the terms in FP32 at every precision.
template <class Product>
const Node* integer_product(const Rewriter& graph, const Node& node) {
  if (function_of(node) != Fn::Cast || graph[node.outputs[0]].type != DType::I32) return nullptr;
  const Node* product = graph.used_once(node.inputs[0]) ? graph.made_by<Product>(node.inputs[0]) : nullptr;
  const Tensor* weights = product ? graph.constant(product->inputs[1]) : nullptr;
  return weights && weights->type() == DType::F32 && weights->count() > 0 ? product : nullptr;
}

bool narrow_convolutions(Graph& graph, Choices& choices, const Knob& knob) {
  return Rewriter::sweep(graph, "narrow", [&](Rewriter& rewriter, const Node& node) {
    const Node* product = integer_product<op::Conv>(rewriter, node);
    const Tensor* bias = product ? rewriter.constant(product->inputs[2]) : nullptr;
    if (!bias || std::ranges::count(bias->as<float>(), 0) != bias->count()) return kNone;
    const op::Conv& conv = *product->as<op::Conv>();
    const std::optional<CentredBytes> input = match_centred(rewriter, product->inputs[0], 1);
    // A picture's few channels gain less than the terms cost.
    if (conv.groups != 1 || rewriter.shape(product->inputs[1])[1].number() < 8 || !input) return kNone;
    if (input->zero != kNone && rewriter[input->zero].count() != 1) return kNone;
    if (!choices.on(knob)) return kNone;
    const Tensor& weights = *rewriter.constant(product->inputs[1]);
    const std::optional<ShiftedWeights> shifted = shift_into_int8(transposed_rows(weights, weights.shape()[0]));
    return shifted ? rewriter.cast(narrowed_convolution(rewriter, *product, *input, *shifted), DType::I32) : kNone;
  });
}

}  // namespace

bool narrow_integer_products(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "narrow", [&](Rewriter& rewriter, const Node& node) {
    const Node* product = integer_product<op::MatMul>(rewriter, node);
    const Tensor* weights = product ? rewriter.constant(product->inputs[1]) : nullptr;
    if (!weights || weights->shape().size() != 2) return kNone;
    const std::optional<CentredBytes> input =
        match_centred(rewriter, product->inputs[0], rewriter.shape(product->inputs[0]).size() - 1);
    if (!input || !choices.on(kNarrowIntegerProducts)) return kNone;
    const std::optional<ShiftedWeights> shifted = shift_into_int8(*weights);
    return shifted ? rewriter.cast(narrowed_product(rewriter, *product, *input, *shifted), DType::I32) : kNone;
  });
}

bool narrow_integer_convolutions(Graph& graph, Choices& choices) {
  return narrow_convolutions(graph, choices, kNarrowIntegerConvolutions);
}
bool narrow_integer_convolutions_on_gpu(Graph& graph, Choices& choices) {
  return narrow_convolutions(graph, choices, kNarrowIntegerConvolutionsOnGpu);
}

}  // namespace pn::passes
