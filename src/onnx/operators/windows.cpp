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

bool Sliding::pads_first() const { return before != Sizes(before.size()) || after != Sizes(after.size()); }

Val Sliding::padded(const Val& x, double value) const {
  return pads_first() ? emit_fitting(op::Pad{before, after, value}, {x}) : x;
}

Sliding sliding_window(const Call& call, const Val& x, const Shape& kernel) {
  require(std::ssize(kernel) == x.rank() - 2, "a kernel with one extent for each spatial axis");
  Sliding sliding{stated_window(call, x.rank() - 2), Sizes(x.rank()), Sizes(x.rank())};
  op::Window& window = sliding.window;
  const auto mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int64_t i = 0; i < std::ssize(kernel) && mode != "NOTSET"; ++i) {
    const int64_t span = window_span(window, kernel, i);
    const Size last_start = (ceil_div(x.dim(i + 2), window.strides[i]) - 1) * window.strides[i];
    const Size total = mode == "VALID" ? 0 : greatest(last_start + span - x.dim(i + 2), 0);
    const auto share_before = [&](const Size& both) { return mode == "SAME_UPPER" ? both / 2 : both - both / 2; };
    const Size fewest = share_before(total.is_number() ? total : std::max<int64_t>(span - window.strides[i], 0));
    const Size most = total.is_number() ? total : span - 1;
    const bool varies = fewest != share_before(most);
    // More padding at the end than is needed changes nothing, up to a window less one element.
    window.pad_before[i] = varies ? 0 : fewest.number();
    window.pad_after[i] = varies ? 0 : (most - fewest).number();
    if (!varies) continue;
    sliding.before[i + 2] = share_before(total);
    sliding.after[i + 2] = span - 1 - share_before(total);
  }
  return sliding;
}

Shape kernel_of(const Val& weights) { return part_of(fixed(weights.shape(), "the shape of its weights"), 2); }

Val convolve(const Call& call, const Val& x, const Val& weights, const Val& bias) {
  const Sliding sliding = sliding_window(call, x, kernel_of(weights));
  return emit(op::Conv{sliding.window, call.size("group", 1)},
              {sliding.padded(x), weights, bias ? bias : full({weights.dim(0)}, 0, x.type())});
}

}  // namespace pn::importer
