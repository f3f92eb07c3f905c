#include "cuda/general/launcher.h"

#include <bit>
#include <cstring>

namespace pn::cuda::any_shape {
namespace {

/// Each lowering of a model derives its weights anew. Equal ones must be one tensor, to be packed and uploaded once.
Tensor interned(BuildCache& cache, const Tensor& tensor) {
  constexpr int64_t kSmallest = 1024;
  if (tensor.byte_size() < kSmallest) return tensor;
  const std::string key = fmt::format("{} {} {}", name_of(tensor.type()), shape_text(tensor.shape()),
                                      std::hash<std::string_view>()(tensor.bytes()));
  const Tensor known = cache.packed({}, "interned " + key, [&] { return tensor; });
  return known.bytes() == tensor.bytes() ? known : tensor;
}

Tensor dequantized(const Tensor& stored, const Quantization& grid) {
  Tensor real(DType::F32, stored.shape());
  const int64_t inner = grid.scales.size() > 1 ? dense_strides(stored.shape())[grid.axis] : 1;
  for (int64_t i = 0; i < real.count(); ++i) {
    real.as<float>()[i] =
        static_cast<float>(stored.real(i) - grid.zero_point) * grid.scales[i / inner % grid.scales.size()];
  }
  return real;
}

Tensor real_tensor(BuildCache& cache, const Value& value) {
  Tensor stored = interned(cache, value.constant.value());
  if (!value.quantization) return stored;
  Writer recipe;
  recipe(*value.quantization);
  return cache.packed({stored}, "dequantized " + recipe.take(),
                      [&] { return dequantized(stored, *value.quantization); });
}

Tensor rearranged(const Tensor& source, const FixedView& to, int64_t count) {
  Tensor result(source.type(), {count});
  const int64_t bytes = size_of(source.type());
  Shape position(to.shape.size());
  int64_t offset = 0;
  for (int64_t i = 0; i < source.count(); ++i) {
    std::memcpy(result.data() + offset * bytes, source.data() + i * bytes, bytes);
    for (size_t axis = position.size(); axis-- > 0;) {
      offset += to.strides[axis];
      if (++position[axis] < to.shape[axis]) break;
      offset -= to.strides[axis] * std::exchange(position[axis], 0);
    }
  }
  return result;
}

}  // namespace

Array Array::viewed(const Op& op) const { return with(FixedView::of(apply_view(op, view.sized()).value())); }

general::Axes axes_of(const Shape& extents) {
  if (extents.size() > general::kMaxRank) {
    fail("The kernels for any shape walk at most {} axes. Build the engine again.", general::kMaxRank);
  }
  general::Axes axes{static_cast<int>(extents.size()), static_cast<int>(element_count(extents)), {}};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const auto value = static_cast<uint64_t>(std::max<int64_t>(extents[axis], 1));
    const int shift = 31 + static_cast<int>(std::bit_width(value - 1));
    axes.extents[axis] = {static_cast<int>(value), static_cast<unsigned>(((uint64_t{1} << shift) + value - 1) / value),
                          shift};
  }
  return axes;
}

general::Operand operand_of(const Array& array, const Shape& strides) {
  general::Operand operand{static_cast<general::Type>(array.type), 0, 0, static_cast<int>(array.view.offset), 0, {}};
  if (array.quantization) {
    operand.scale = array.quantization->scales[0];
    operand.zero_point = static_cast<float>(array.quantization->zero_point);
  }
  bool aligned = !strides.empty() && strides[0] == 1 && array.view.offset % 4 == 0;
  for (size_t axis = 0; axis < std::min<size_t>(strides.size(), general::kMaxRank); ++axis) {
    operand.strides[axis] = static_cast<int>(strides[axis]);
    aligned = aligned && (axis == 0 || strides[axis] % 4 == 0);
  }
  operand.vectors = aligned ? 1 : 0;
  return operand;
}

Walk::Walk(const Shape& shape, const Shape& order, const std::vector<FixedView>& views, bool keep_first)
    : strides(views.size()) {
  for (const int64_t axis : Shape(order.rbegin(), order.rend())) {
    if (shape[axis] == 1 && !(keep_first && extents.empty())) continue;
    bool merges = extents.size() > (keep_first ? 1 : 0);
    for (size_t i = 0; merges && i < views.size(); ++i)
      merges = views[i].strides[axis] == strides[i].back() * extents.back();
    if (merges) {
      extents.back() *= shape[axis];
      continue;
    }
    extents.push_back(shape[axis]);
    for (size_t i = 0; i < views.size(); ++i) strides[i].push_back(views[i].strides[axis]);
  }
  if (!extents.empty()) return;
  extents = {1};
  strides.assign(views.size(), {0});
}

Array Launcher::allocate(const Sizes& shape, const Shape& order, DType type, std::optional<Quantization> quantization) {
  const Placement room = lowering_.make_room(shape, order, type);
  return {room.buffer, FixedView::of(room.view), type, std::move(quantization)};
}

Array Launcher::constant(const Value& value) {
  const Tensor real = real_tensor(context().cache, value);
  return {lowering_.add_constant(real), FixedView::dense(value.shape), real.type()};
}

Array Launcher::constant(const Value& value, const Shape& order, DType type) {
  const Tensor real = real_tensor(context().cache, value);
  Shape padded = real.shape();
  padded[order.back()] = round_up(padded[order.back()], 16 / size_of(type));
  const FixedView view{real.shape(), View::in_order(padded, order).strides.numbers()};
  const Tensor packed =
      context().cache.packed({real}, fmt::format("rearranged {} {}", shape_text(order), name_of(type)),
                             [&] { return rearranged(real.converted(type), view, element_count(padded)); });
  return {lowering_.add_constant(packed), view, type};
}

void Launcher::launch_bytes(KernelId kernel, std::string_view descriptor, std::vector<BufferId> inputs, BufferId output,
                            int64_t blocks, int64_t shared_bytes, BufferId updated) {
  if (blocks == 0) return;
  Step step{.kernel = kernel_of(kernel), .info = info_, .reads = inputs, .writes = {output}};
  if (updated != kNone) step.writes.push_back(updated);
  step.info.tactic = step.kernel.entry;
  info_.multiply_adds = info_.bytes = 0;
  step.launch.grid[0] = blocks;
  step.launch.threads = shape_of(kernel).threads;
  const std::array<int32_t, 4> header{static_cast<int32_t>(round_up(std::ssize(descriptor), 16)),
                                      static_cast<int32_t>(round_up(shared_bytes, 16))};
  static_assert(sizeof header == sizeof(general::Header));
  step.launch.shared_bytes = header[0] + header[1];
  step.launch.arguments.emplace_back(Pointer{.index = descriptors_, .offset = std::ssize(descriptor_bytes_)});
  inputs.resize(general::kMaxInputs, lowering_.report());
  inputs.insert(inputs.end(), {output, lowering_.report()});
  for (const BufferId buffer : inputs) step.launch.arguments.emplace_back(Pointer{.index = buffer});
  descriptor_bytes_.append(reinterpret_cast<const char*>(header.data()), sizeof header).append(descriptor);
  descriptor_bytes_.resize(round_up(std::ssize(descriptor_bytes_), 128));
  lowering_.steps.push_back(std::move(step));
}

void Launcher::finish() {
  Buffer& buffer = lowering_.buffers[descriptors_];
  buffer.constant = Tensor::from_bytes(DType::U8, {std::ssize(descriptor_bytes_)}, descriptor_bytes_);
  buffer.bytes = buffer.constant.byte_size();
}

}  // namespace pn::cuda::any_shape
