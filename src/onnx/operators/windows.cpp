#include "onnx/operators/windows.h"

#include <algorithm>

namespace pn::importer {

op::Window stated_window(const Call& call, int64_t axes) {
  if (axes < 1 || axes > 3) unsupported(fmt::format("A window over {} spatial axes", axes));
  const auto list = [&](const char* name, int64_t count, int64_t fallback, int64_t lowest) {
    const Shape values = call.integers(name);
    const auto in_range = [&](int64_t value) { return value >= lowest && value < (1 << 22); };
    if (!values.empty() && (std::ssize(values) != count || !std::ranges::all_of(values, in_range))) {
      fail("It needs {} {} from {} to 2^22.", count, name, lowest);
    }
    return values.empty() ? Shape(count, fallback) : values;
  };
  const Shape pads = list("pads", 2 * axes, 0, 0);
  return {list("strides", axes, 1, 1), list("dilations", axes, 1, 1), part_of(pads, 0, axes), part_of(pads, axes)};
}

int64_t window_span(const op::Window& window, const Shape& kernel, size_t axis) {
  require(kernel[axis] > 0, "a kernel that is not empty");
  return element_count({kernel[axis] - 1, window.dilations[axis]}) + 1;
}

op::Window sliding_window(const Call& call, const Val& x, const Shape& kernel) {
  require(std::ssize(kernel) == x.rank() - 2, "a kernel with one extent for each spatial axis");
  op::Window window = stated_window(call, x.rank() - 2);
  const auto mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int64_t i = 0; i < std::ssize(kernel) && mode != "NOTSET"; ++i) {
    const int64_t last_start = (ceil_div(x.dim(i + 2), window.strides[i]) - 1) * window.strides[i];
    const int64_t total =
        mode == "VALID" ? 0 : std::max<int64_t>(last_start + window_span(window, kernel, i) - x.dim(i + 2), 0);
    window.pad_before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pad_after[i] = total - window.pad_before[i];
  }
  return window;
}

Val convolve(const Call& call, const Val& x, const Val& weights, const Val& bias) {
  const op::Conv conv{sliding_window(call, x, part_of(weights.shape(), 2)), call.size("group", 1)};
  return emit(conv, {x, weights, bias ? bias : full({weights.dim(0)}, 0, x.type())});
}

}  // namespace pn::importer
