#include <algorithm>

#include "onnx/operators/windows.h"

namespace pn::importer {
namespace {

Val lower_conv_transpose(const Call& call) {
  const Val& x = call[0];
  const Val& weights = call[1].of_rank(x.rank());
  const Shape kernel = kernel_of(weights);
  const int64_t axes = x.rank() - 2;
  op::ConvTranspose conv{stated_window(call, axes), call.size("group", 1)};
  op::Window& window = conv.window;
  const Shape extra = call.integers("output_padding", Shape(axes, 0));
  const Shape wanted = part_of(call.integers("output_shape"), -axes);
  require(std::ssize(extra) == axes && (wanted.empty() || std::ssize(wanted) == axes) &&
              element_count(joined(extra, wanted)) >= 0,
          "an output_padding and an output_shape with one value for each spatial axis");
  const auto mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int64_t i = 0; i < axes; ++i) {
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const Size uncropped = (x.dim(i + 2) - 1) * window.strides[i] + window_span(window, kernel, i);
      const int64_t total =
          fixed(uncropped + extra[i] - (wanted.empty() ? x.dim(i + 2) * window.strides[i] : wanted[i]),
                "an input that gives a stated output_shape");
      window.pad_before[i] = std::max<int64_t>(mode == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
      window.pad_after[i] = total - window.pad_before[i];
    }
    window.pad_after[i] -= extra[i];
  }
  return emit(conv, {x, weights, call[2] ? call[2] : full({weights.dim(1) * conv.groups}, 0, x.type())});
}

/// For sizes that are not numbers: each element of each block is added at a computed position.
Val scatter_blocks(const Val& planes, const op::Window& window, const Sizes& image, const Sizes& block) {
  const int64_t axes = std::ssize(image);
  Val positions = scalar(0, DType::I64);
  Sizes padded;
  for (int64_t i = 0; i < axes; ++i) {
    padded.push_back(image[i] + window.pad_before[i] + window.pad_after[i]);
    const Size room = padded[i] - (block[i] - 1) * window.dilations[i] - 1;
    positions =
        positions * amount(padded[i]) + along(arange(block[i]), i, 2 * axes) * amount(window.dilations[i]) +
        along(arange(greatest(room / window.strides[i] + 1, 0)), axes + i, 2 * axes) * amount(window.strides[i]);
  }
  const Val updates = reshape(planes, {planes.dim(0), positions.count()});
  const Val zeros = full({planes.dim(0), padded.count()}, 0, planes.type());
  Val sums =
      emit(op::Scatter{1, op::Combine::Sum}, {zeros, broadcast(along(positions, 1, 2), updates.shape()), updates});
  sums = reshape(sums, joined({planes.dim(0)}, padded));
  for (int64_t i = 0; i < axes; ++i) sums = slice_inside(sums, i + 1, window.pad_before[i], image[i]);
  return sums;
}

/// Adds each block back where it was cut from: a transposed convolution with one unit filter for each place in a block.
Val convolve_blocks(const Val& planes, op::Window window, const Shape& image, const Shape& block) {
  const int64_t taps = element_count(block);
  Shape grid;
  for (size_t i = 0; i < image.size(); ++i) {
    const int64_t room = image[i] + window.pad_before[i] + window.pad_after[i] - window_span(window, block, i);
    grid.push_back(room / window.strides[i] + 1);
    window.pad_after[i] -= room % window.strides[i];
  }
  const Val units = cast(equal(arange(taps), unsqueeze(arange(taps), 1)), planes.type());
  return emit(op::ConvTranspose{window}, {reshape(planes, joined({planes.dim(0), taps}, grid)),
                                          reshape(units, joined(Shape{taps, 1}, block)), full({1}, 0, planes.type())});
}

Val lower_col2im(const Call& call) {
  const Val& columns = call[0].of_rank(3);
  const Sizes block = call[2].sizes({}, Shape(kMaxRank, 1));
  const Sizes image = call[1].sizes();
  require(block.size() == image.size() && image.count().high() > 0, "an image and a block of one rank");
  const op::Window window = stated_window(call, std::ssize(image));
  const Size channels = columns.dim(1) / block.count();
  const Val planes = reshape(columns, {columns.dim(0) * channels, block.count(), columns.dim(2)});
  return reshape(image.are_numbers() && block.are_numbers()
                     ? convolve_blocks(planes, window, image.numbers(), block.numbers())
                     : scatter_blocks(planes, window, image, block),
                 joined({columns.dim(0), channels}, image));
}

Vals lower_causal_conv(const Call& call) {
  const Val& x = call[0].of_rank(3);
  const int64_t dilation = call.size("dilation", 1);
  const int64_t history = element_count({kernel_of(call[1].of_rank(3))[0] - 1, dilation});
  const Val padded = call[3] ? concat({call[3], x}, 2) : pad_axis(x, 2, history, 0);
  const Val state = slice(padded, 2, x.dim(2), history);
  if (x.count() == 0) return {x, state};
  const Val y = emit(op::Conv{{{1}, {dilation}, {0}, {0}}, call[1].dim(0).number()},
                     {padded, call[1], call[2] ? call[2] : full({call[1].dim(0)}, 0, x.type())});
  return {call.choice("activation", {"none", "silu", "swish"}) == "none" ? y : apply(Fn::Silu, y), state};
}

const Family kConvolution{
    "Convolution and pooling",
    {
        {"CausalConvWithState", "activation dilation", lower_causal_conv},
        {"Col2Im", "dilations pads strides", lower_col2im, "1 to 3 spatial axes."},
        {"Conv", "auto_pad dilations group kernel_shape pads strides",
         [](const Call& call) { return convolve(call, call[0], call[1], call[2]); }, "1 to 3 spatial axes."},
        {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
         lower_conv_transpose, "1 to 3 spatial axes."},
    }};

}  // namespace
}  // namespace pn::importer
