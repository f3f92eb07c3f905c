// What convolution and pooling share with their quantised forms.
#pragma once

#include "onnx/lowering/operator.h"

namespace pn::importer {

/// The strides, dilations and explicit pads of a node with `axes` spatial axes.
op::Window stated_window(const Call& call, int64_t axes);

/// How a window slides. A primitive's pads are numbers, so those that vary with the input's size are a Pad before it.
struct Sliding {
  op::Window window;
  Sizes before, after;  // For every axis.

  [[nodiscard]] bool pads_first() const;
  [[nodiscard]] Val padded(const Val& x, double value = 0) const;
};

/// With the node's attributes, and auto_pad resolved for `kernel` sliding over `x`.
Sliding sliding_window(const Call& call, const Val& x, const Shape& kernel);
/// The spatial extents of a convolution's weights.
Shape kernel_of(const Val& weights);
/// The extent that a dilated kernel covers.
int64_t window_span(const op::Window& window, const Shape& kernel, size_t axis);
/// A Conv with the node's attributes. The bias may be left out.
Val convolve(const Call& call, const Val& x, const Val& weights, const Val& bias);

}  // namespace pn::importer
