#include "cuda/lower/product_axis.h"

#include <algorithm>

namespace pn::cuda {

int64_t ProductAxis::clipped_after() const {
  const Size overhang = (output - 1) * stride + reach() + 1 - pad_before - input;
  return std::min(filter, ceil_div(std::clamp<int64_t>(overhang.high(), 0, pad_after), dilation));
}

std::array<ProductAxis, 3> axes_of(const Graph& graph, const Node& convolution) {
  const op::Window& window = convolution.as<op::Conv>()->window;
  const auto extent = [&](ValueId value, size_t axis) { return graph[value].shape[axis + 2]; };
  std::array<ProductAxis, 3> axes;
  for (size_t i = 0; i < window.strides.size(); ++i) {
    axes.at(3 - window.strides.size() + i) = {extent(convolution.inputs[0], i),
                                              extent(convolution.outputs[0], i),
                                              extent(convolution.inputs[1], i).number(),
                                              window.strides[i],
                                              window.dilations[i],
                                              window.pad_before[i],
                                              window.pad_after[i]};
  }
  return axes;
}

}  // namespace pn::cuda
