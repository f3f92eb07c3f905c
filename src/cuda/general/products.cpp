#include "cuda/general/products.h"

#include <algorithm>
#include <cstring>

#include "cuda/general/maps.h"

namespace pn::cuda::any_shape {
namespace {

Array aligned_as(Launcher& launcher, const Array& array, const Shape& order, DType type) {
  FixedView moving = array.view;  // An axis that repeats has no bearing on alignment.
  for (size_t axis = 0; axis < moving.shape.size(); ++axis) {
    if (moving.strides[axis] == 0 && axis != order.back()) moving.shape[axis] = 1;
  }
  if (array.type == type && !array.quantization && is_aligned(moving.sized(), order.back(), type)) return array;
  Array copy = launcher.allocate(array.view.shape, order, type);
  run_copy(launcher, array, copy);
  return copy;
}

/// The `position`-th spatial axis from the innermost; one tap on one element if there is none.
general::Slide slide_of(const op::Window& window, const Shape& kernel, const FixedView& input, const FixedView* weights,
                        size_t position) {
  if (position >= kernel.size()) return {1, 1, 1, 0, 1, 0, 0};
  const size_t i = kernel.size() - 1 - position;
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  return {narrow(kernel[i]),
          narrow(window.strides[i]),
          narrow(window.dilations[i]),
          narrow(window.pad_before[i]),
          narrow(input.shape[2 + i]),
          narrow(input.strides[2 + i]),
          weights ? narrow(weights->strides[2 + i]) : 0};
}

/// Entry `position` from the end, if that is past the first `skip`.
int64_t from_end(const Shape& values, size_t position, size_t skip, int64_t missing) {
  return values.size() > skip + position ? values[values.size() - 1 - position] : missing;
}

void describe_convolution(const op::Conv& conv, const Array& a, const Array& b, const Shape& result,
                          general::Product& product) {
  const Shape kernel(b.view.shape.begin() + 2, b.view.shape.end());
  const int64_t columns = result[1] / conv.groups;
  product.batches = axes_of({conv.groups});
  product.rows = axes_of({result.back(), from_end(result, 1, 2, 1), result[0]});
  product.a = operand_of(a, {b.view.shape[1]});
  product.b = operand_of(b, {columns * b.view.strides[0]});
  for (size_t i = 0; i < 2; ++i) product.slides[i] = slide_of(conv.window, kernel, a.view, &b.view, i);
  product.depth_bytes = static_cast<int>(b.view.shape[1] * size_of(b.type));
  product.image_stride = static_cast<int>(a.view.strides[0]);
  product.columns = static_cast<int>(columns);
  product.column_stride = static_cast<int>(b.view.strides[0]);
  product.batch_items = static_cast<int>(columns / 4);
  product.row_items = static_cast<int>(ceil_div(result[1], 4));
}

void describe_matrices(const Array& a, const Array& b, const Shape& result, general::Product& product) {
  const auto over_batches = [&](const Array& factor) {
    Shape shape = result;
    std::copy(factor.view.shape.end() - 2, factor.view.shape.end(), shape.end() - 2);
    return factor.viewed(op::Broadcast{shape}).view;
  };
  Walk batches(result, dense_order(std::ssize(result) - 2), {over_batches(a), over_batches(b)});
  // Matrices that share their second factor are further rows.
  const int64_t images = batches.strides[1][0] == 0 ? std::exchange(batches.extents[0], 1) : 1;
  const int64_t rows = from_end(result, 1, 0, 1);
  product.batches = axes_of(batches.extents);
  product.rows = axes_of({rows, 1, images});
  product.a = operand_of(a, batches.strides[0]);
  product.b = operand_of(b, batches.strides[1]);
  product.slides[0] = {1, 1, 1, 0, static_cast<int>(rows), static_cast<int>(from_end(a.view.strides, 1, 0, 0)), 0};
  product.slides[1] = {1, 1, 1, 0, 1, 0, 0};
  product.depth_bytes = static_cast<int>(a.view.shape.back() * size_of(a.type));
  product.image_stride = static_cast<int>(batches.strides[0][0]);
  product.columns = static_cast<int>(result.back());
  product.column_stride = static_cast<int>(b.view.strides.back());
  product.row_items = static_cast<int>(ceil_div(result.back(), 4));
  product.batch_items = product.rows.count * product.row_items;
}

void describe_window_fold(const Op& op, const std::vector<Array>& inputs, const Array& output, general::Fold& fold) {
  const auto* pool = std::get_if<op::Pool>(&op);
  const auto* conv = std::get_if<op::Conv>(&op);
  const auto* transposed = std::get_if<op::ConvTranspose>(&op);
  const FixedView& input = inputs[0].view;
  const FixedView& result = output.view;
  const FixedView* weights = pool ? nullptr : &inputs[1].view;
  const int64_t groups = pool ? input.shape[1] : conv ? conv->groups : transposed->groups;
  const int64_t width = result.shape[1] / groups;
  const int64_t depth = input.shape[1] / groups;
  const auto spatial = [](const Shape& values, size_t position, int64_t missing) {
    return from_end(values, position, 2, missing);
  };
  fold.results = axes_of({width, groups, spatial(result.shape, 0, 1), spatial(result.shape, 1, 1),
                          spatial(result.shape, 2, 1), result.shape[0]});
  fold.output = operand_of(output, {result.strides[1], width * result.strides[1], spatial(result.strides, 0, 0),
                                    spatial(result.strides, 1, 0), spatial(result.strides, 2, 0), result.strides[0]});
  fold.a = operand_of(inputs[0], {0, depth * input.strides[1], 0, 0, 0, input.strides[0]});
  const Shape kernel = pool ? pool->kernel : Shape(weights->shape.begin() + 2, weights->shape.end());
  for (size_t i = 0; i < 3; ++i)
    fold.slides[i] = slide_of(pool   ? pool->window
                              : conv ? conv->window
                                     : transposed->window,
                              kernel, input, weights, i);
  fold.depth = static_cast<int>(depth);
  fold.a_depth_stride = static_cast<int>(input.strides[1]);
  fold.has_window = 1;
  fold.transposed = transposed ? 1 : 0;
  if (pool != nullptr) {
    fold.combine = static_cast<general::Combine>(pool->combine);
    return;
  }
  fold.has_weights = fold.has_bias = 1;
  fold.b = operand_of(inputs[1], {weights->strides[conv ? 0 : 1], (conv ? width : depth) * weights->strides[0]});
  fold.b_depth_stride = static_cast<int>(weights->strides[conv ? 1 : 0]);
  fold.bias = operand_of(inputs[2], {inputs[2].view.strides[0], width * inputs[2].view.strides[0]});
}

void describe_matrix_fold(const std::vector<Array>& inputs, const Array& output, general::Fold& fold) {
  const Shape& result = output.view.shape;
  std::vector<FixedView> views{inputs[0].view, inputs[1].view, output.view};
  fold.depth = static_cast<int>(views[0].shape.back());
  fold.a_depth_stride = static_cast<int>(views[0].strides.back());
  fold.b_depth_stride = static_cast<int>(from_end(views[1].strides, 1, 0, 0));
  for (size_t side = 0; side < 2; ++side) {
    views[side].shape[views[side].shape.size() - 1 - side] = 1;
    views[side] = inputs[side].with(views[side]).viewed(op::Broadcast{result}).view;
  }
  const Walk walk(result, dense_order(std::ssize(result)), views);
  fold.results = axes_of(walk.extents);
  fold.a = operand_of(inputs[0], walk.strides[0]);
  fold.b = operand_of(inputs[1], walk.strides[1]);
  fold.output = operand_of(output, walk.strides[2]);
  for (general::Slide& slide : fold.slides) slide.taps = 1;
  fold.has_weights = 1;
}

}  // namespace

std::optional<DType> tensor_core_type(const Context& context, DType type) {
  const bool needs_ampere = type == DType::BF16 || (type == DType::F32 && context.allow_tf32);
  return type == DType::F16 || (needs_ampere && context.device.capability >= 80) ? std::optional(type) : std::nullopt;
}

std::optional<DType> tensor_core_type(const Context& context, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr && !node.as<op::MatMul>()) return std::nullopt;
  const Value& weights = context.graph[node.inputs[1]];
  // TF32 is finer than any quantisation.
  const auto type = weights.quantization && context.device.capability >= 80
                        ? DType::F32
                        : tensor_core_type(context, weights.logical_type());
  if (weights.count() == 0 || context.graph[node.inputs[0]].count() == 0) return std::nullopt;
  if (conv == nullptr) return type;
  const bool groups_align =
      conv->groups == 1 || (weights.shape[1].is_multiple_of(8) && weights.shape[0].is_multiple_of(4 * conv->groups));
  return weights.constant && weights.rank() <= 4 && groups_align ? type : std::nullopt;
}

Shape weight_order(bool is_conv, int64_t rank) {
  Shape order = is_conv ? channels_last_order(rank) : dense_order(rank);
  if (!is_conv) std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

void run_product(Launcher& launcher, const op::Conv* conv, DType type, const Array& a, const Array& b,
                 const Follower& follower, const Array& output) {
  const auto order_for = [&](const Array& array) {
    return conv ? channels_last_order(std::ssize(array.view.shape)) : dense_order(std::ssize(array.view.shape));
  };
  const Array left = aligned_as(launcher, a, order_for(a), type);
  const Array right = aligned_as(launcher, b, weight_order(conv != nullptr, std::ssize(b.view.shape)), type);
  general::Product product;
  std::memset(&product, 0, sizeof product);
  conv ? describe_convolution(*conv, left, right, output.view.shape, product)
       : describe_matrices(left, right, output.view.shape, product);
  product.tap_chunks = axes_of({ceil_div(product.depth_bytes, 16)}).extents[0];
  product.taps_x = axes_of({product.slides[0].taps}).extents[0];
  product.chunks = product.tap_chunks.value * product.slides[0].taps * product.slides[1].taps;
  const Epilogue epilogue = make_epilogue(follower.expr, follower.inputs, output, order_for(output));
  product.epilogue = epilogue.map;

  const auto blocks_for = [&](int64_t tile) {
    return product.batches.count * ceil_div(product.rows.count, tile) * ceil_div(product.columns, tile);
  };
  const bool large = blocks_for(64) >= launcher.context().device.multiprocessors;
  const KernelId small = type == DType::F16    ? KernelId::SmallF16
                         : type == DType::BF16 ? KernelId::SmallBF16
                                               : KernelId::SmallTF32;
  const auto kernel = static_cast<KernelId>(static_cast<int>(small) + (large ? 1 : 0));
  const auto [threads, tile, stages] = shape_of(kernel);
  const int64_t stage_bytes = std::min<int64_t>(stages, ceil_div(product.chunks, 8)) * 2 * tile * 144;
  std::vector<BufferId> inputs = buffers_of(follower.inputs);
  inputs.resize(general::kMaxInputs - 2);
  inputs.insert(inputs.end(), {left.buffer, right.buffer});
  launcher.launch(kernel, product, inputs, output.buffer, blocks_for(tile),
                  std::max(stage_bytes, tile * (tile + 8) * 4 + epilogue.registers * threads * 16));
}

void run_fold(Launcher& launcher, const Op& op, const std::vector<Array>& inputs, const Array& output) {
  general::Fold fold{};
  std::holds_alternative<op::MatMul>(op) ? describe_matrix_fold(inputs, output, fold)
                                         : describe_window_fold(op, inputs, output, fold);
  launcher.launch(KernelId::Fold, fold, buffers_of(inputs), output.buffer,
                  ceil_div(fold.results.count, shape_of(KernelId::Fold).threads));
}

}  // namespace pn::cuda::any_shape
