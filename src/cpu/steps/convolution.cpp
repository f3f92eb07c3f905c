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

Size Convolution::sets() const {
  Size count = 1;
  for (const Repeat& repeat : repeats) count *= repeat.has_own_weights ? repeat.count : 1;
  return count;
}

Size Convolution::multiply_adds() const {
  Size count = pixels() * weights.count();
  for (const Repeat& repeat : repeats) count *= repeat.count;
  return count;
}

bool Convolution::has_constant_weights(const Lowering& lowering) const {
  const auto is_fixed = [](const Repeat& repeat) {
    return !repeat.has_own_weights || Sizes{repeat.count, repeat.weights, repeat.bias}.are_numbers();
  };
  return lowering.is_constant(weights) && (!bias || lowering.is_constant(bias)) &&
         std::ranges::all_of(repeats, is_fixed);
}

std::vector<Operand> Convolution::touched(const Operand& workspace) const {
  if (!workspace) return {x, out, residual};
  return {x, out, residual, weights, bias, workspace};
}

BoundConvolution::BoundConvolution(Lowering& lowering, const Convolution& convolution)
    : ConvolutionForm(convolution),
      x(lowering.array(convolution.x)),
      out(lowering.array(convolution.out)),
      residual(lowering.array(convolution.residual)),
      weights(lowering.array(convolution.weights)),
      bias(lowering.array(convolution.bias)) {
  for (const Convolution::Repeat& by : convolution.repeats) {
    const Sizes sizes{by.count, by.x, by.out, by.residual, by.weights, by.bias, by.scales};
    repeats_.insert(repeats_.begin(), {lowering.numbers(sizes), by.has_own_weights});
  }
  count_items();
}

bool BoundConvolution::bind(const Fit& fit) {
  bind_all(fit, x, out, residual, weights, bias);
  for (Repeat& repeat : repeats_) repeat.numbers.bind(fit);
  count_items();
  return items_ > 0 && out.count() > 0;
}

void BoundConvolution::count_items() {
  items_ = sets_ = 1;
  for (const auto& [numbers, has_own_weights] : repeats_) {
    items_ *= numbers[0];
    sets_ *= has_own_weights ? numbers[0] : 1;
  }
}

BoundConvolution::Item BoundConvolution::item(int64_t index) const {
  Item item;
  int64_t sets = 1;
  for (const auto& [numbers, has_own_weights] : repeats_) {
    const int64_t at = index % numbers[0];
    index /= numbers[0];
    item.x += at * numbers[1];
    item.out += at * numbers[2];
    item.residual += at * numbers[3];
    if (has_own_weights) item.set += at * std::exchange(sets, sets * numbers[0]);
  }
  return item;
}

BoundConvolution::WeightSet BoundConvolution::set(int64_t index) const {
  WeightSet set;
  for (const auto& [numbers, has_own_weights] : repeats_) {
    if (!has_own_weights) continue;
    const int64_t at = index % numbers[0];
    index /= numbers[0];
    set.weights += at * numbers[4];
    set.bias += at * numbers[5];
    set.scales += at * numbers[6];
  }
  return set;
}

bool BoundConvolution::reads_padding() const {
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t last = (out.extent(axis + 1) - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] - pads[axis];
    if (pads[axis] > 0 || last >= x.extent(axis + 1)) return true;
  }
  return false;
}

Finish BoundConvolution::finish(const Frame& frame, const Item& item, int64_t channel, const Triple& at) const {
  Finish finish{epilogue.activation, epilogue.low, epilogue.high, epilogue.residual_first};
  finish.out = frame.matrix(out, item.out + channel + pixel_offset(out, at), out.stride(kWidth), 1);
  if (const std::optional<Format>& grid = epilogue.rounding) {
    const auto zero = static_cast<float>(grid->zero_point);
    const float lowest = grid->type == DType::I8 ? -128 : 0;
    finish.rounding = {grid->scale, lowest - zero, lowest + 255 - zero, -zero};
  }
  if (residual) {
    finish.residual =
        frame.matrix(residual, item.residual + channel + pixel_offset(residual, at), residual.stride(kWidth), 1);
  }
  return finish;
}

Convolution sliding_window(const Operand& x, const Operand& out, const Operand& residual, const op::Window& window,
                           const Shape& kernel, int64_t groups) {
  const bool batch_as_depth = kernel.size() < 3;
  Convolution result{{},
                     as_image(x, groups, batch_as_depth),
                     as_image(out, groups, batch_as_depth),
                     as_image(residual, groups, batch_as_depth)};
  std::ranges::copy_backward(kernel, result.kernel.end());
  std::ranges::copy_backward(window.strides, result.strides.end());
  std::ranges::copy_backward(window.dilations, result.dilations.end());
  std::ranges::copy_backward(window.pad_before, result.pads.end());
  const auto repeat = [&](const Size& count, size_t axis) {
    const auto stride = [&](const Operand& operand) {
      return !operand ? Size() : operand.stride(axis) * (axis == 1 ? operand.extent(1) / groups : 1);
    };
    if (count != 1) result.repeats.push_back({count, stride(x), stride(out), stride(residual), axis == 1});
  };
  if (!batch_as_depth) repeat(x.extent(0), 0);
  repeat(groups, 1);
  return result;
}

Fetches Fetches::allowed(Lowering& lowering) {
  const std::string choice = lowering.decisions.get(kPrefetch);
  return {choice == "on" || choice == "inputs", choice == "on" || choice == "outputs"};
}

Fetches Fetches::useful(const BoundConvolution& convolution, int threads) const {
  static const bool has_near_cache = has_fast_last_cache();
  const int64_t near_bytes = has_near_cache ? 8 << 20 : int64_t{threads} << 18;
  const auto is_large = [&](const Array& image) {
    return image.count() * image.format.bytes() * convolution.items() > near_bytes;
  };
  return {inputs && is_large(convolution.x), outputs && is_large(convolution.out)};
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
