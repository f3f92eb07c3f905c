#include "cpu/steps/convolution.h"

#include <algorithm>

namespace pn::cpu {
namespace {

const Knob kPrefetch({.name = "cpu:prefetch",
                      .values = {"on", "inputs", "outputs", "off"},
                      .help = "Fetch a large layer's next inputs and outputs into the cache while it multiplies."});

/// [N, C, ...] as one group's [C, D, H, W].
Operand as_image(const Operand& operand, int64_t groups, bool batch_as_depth) {
  if (!operand) return operand;
  View view{{operand.extent(1) / groups, 1, 1, 1}, {operand.stride(1), 0, 0, 0}, operand.view.offset};
  std::copy_backward(operand.view.shape.begin() + 2, operand.view.shape.end(), view.shape.end());
  std::copy_backward(operand.view.strides.begin() + 2, operand.view.strides.end(), view.strides.end());
  if (batch_as_depth) {
    view.shape[kDepth] = operand.extent(0);
    view.strides[kDepth] = operand.stride(0);
  }
  if (view.shape[0] == 1) view.strides[0] = 1;
  return operand.with(view);
}

}  // namespace

bool Convolution::reads_padding() const {
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t last = (out.extent(axis + 1) - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] - pads[axis];
    if (pads[axis] > 0 || last >= x.extent(axis + 1)) return true;
  }
  return false;
}

Finish Convolution::finish(const Frame& frame, const Item& item, int64_t channel, const Triple& at) const {
  Finish finish{epilogue.activation, epilogue.low, epilogue.high, epilogue.residual_first};
  finish.out = frame.matrix(out, item.out + channel + pixel_offset(out, at), out.stride(kWidth), 1);
  if (residual) {
    finish.residual =
        frame.matrix(residual, item.residual + channel + pixel_offset(residual, at), residual.stride(kWidth), 1);
  }
  return finish;
}

Convolution sliding_window(const Operand& x, const Operand& out, const Operand& residual, const op::Window& window,
                           const Shape& kernel, int64_t groups) {
  const bool batch_as_depth = kernel.size() < 3;
  Convolution result{as_image(x, groups, batch_as_depth), as_image(out, groups, batch_as_depth),
                     as_image(residual, groups, batch_as_depth)};
  std::ranges::copy_backward(kernel, result.kernel.end());
  std::ranges::copy_backward(window.strides, result.strides.end());
  std::ranges::copy_backward(window.dilations, result.dilations.end());
  std::ranges::copy_backward(window.pad_before, result.pads.end());
  for (int64_t image = 0; image < (batch_as_depth ? 1 : x.extent(0)); ++image) {
    for (int64_t group = 0; group < groups; ++group) {
      const auto offset = [&](const Operand& operand) {
        return operand ? image * operand.stride(0) + group * (operand.extent(1) / groups) * operand.stride(1) : 0;
      };
      result.items.push_back({offset(x), offset(out), offset(residual), group});
    }
  }
  return result;
}

Fetches choose_fetches(Lowering& lowering, const Convolution& convolution) {
  constexpr int64_t kCachedBytes = 256 << 10;  // For each thread.
  const std::string choice = lowering.decisions.get(kPrefetch);
  const auto is_large = [&](const Operand& image) {
    return image.count() * image.format.bytes() * std::ssize(convolution.items) > kCachedBytes * lowering.threads();
  };
  return {(choice == "on" || choice == "inputs") && is_large(convolution.x),
          (choice == "on" || choice == "outputs") && is_large(convolution.out)};
}

Region share_of(Region region, int64_t share, int64_t shares) {
  if (region.rows >= shares) {
    const int64_t first = region.rows * share / shares;
    region.data += first * region.row_stride;
    region.rows = region.rows * (share + 1) / shares - first;
  } else if (region.rows > 0) {
    region.row_bytes = ceil_div(region.row_bytes, shares);
    region.data += share * region.row_bytes;
  }
  return region;
}

Operand output_with_adjacent(Lowering& lowering, ValueId result, int64_t channel_axis) {
  const int64_t rank = lowering.graph[result].rank();
  return lowering.output(
      result, channel_axis == rank - 1 ? row_major_order(rank) : channels_last_order(rank),
      [&](const View& view) { return view.shape[channel_axis] == 1 || view.strides[channel_axis] == 1; });
}

}  // namespace pn::cpu
