// What convolution and pooling share with their quantised forms.
#pragma once

#include "onnx/lowering/operator.h"

namespace pn::importer {

/// The strides, dilations and explicit pads of a node with `axes` spatial axes.
op::Window stated_window(const Call& call, int64_t axes);
/// The same, with auto_pad resolved for `kernel` sliding over `x`.
op::Window sliding_window(const Call& call, const Val& x, const Shape& kernel);
/// The extent that a dilated kernel covers.
int64_t window_span(const op::Window& window, const Shape& kernel, size_t axis);
/// A Conv with the node's attributes. The bias may be left out.
Val convolve(const Call& call, const Val& x, const Val& weights, const Val& bias);

}  // namespace pn::importer
