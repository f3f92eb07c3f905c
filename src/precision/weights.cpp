#include "precision/weights.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <mutex>

#include "base/fork.h"
#include "base/parallel.h"
#include "graph/narrow_floats.h"

namespace pn::precision {
namespace {

class Conversions {
 public:
  static QuantizedWeights get(const Tensor& source, int64_t axis, DType type,
                              const std::function<QuantizedWeights()>& convert) {
    static Conversions all;
    const std::scoped_lock lock(all.mutex_);
    Entry& entry = all.entries_[{source.data(), source.shape(), axis, type}];
    if (auto storage = entry.result.lock(); storage && !entry.source.expired()) {
      return {Tensor(type, source.shape(), std::move(storage)), entry.quantization};
    }
    QuantizedWeights made = convert();
    entry = {source.storage(), made.steps.storage(), made.quantization};
    if (all.entries_.size() >= all.next_purge_) {
      std::erase_if(all.entries_, [](const auto& item) { return item.second.result.expired(); });
      all.next_purge_ = 2 * all.entries_.size() + 1;
    }
    return made;
  }

 private:
  struct Entry {
    std::weak_ptr<std::byte> source, result;
    Quantization quantization;
  };
  ForkSafeMutex mutex_;
  std::map<std::tuple<const std::byte*, Shape, int64_t, DType>, Entry> entries_;
  size_t next_purge_ = 1;
};

/// Calls use(position) for each element at `channel` of `axis`.
template <class Use>
void for_each_in_channel(const Shape& shape, int64_t axis, int64_t channel, const Use& use) {
  const int64_t inner = dense_strides(shape)[axis];
  for (int64_t start = channel * inner, end = element_count(shape); start < end; start += inner * shape[axis]) {
    for (int64_t i = start; i < start + inner; ++i) use(i);
  }
}

/// The finest step that fits, unless the weights already lie on a grid that INT8 can hold.
float integer_step(const std::vector<float>& channel, float largest) {
  // Whole numbers keep the step 1, on which integer products stay exact.
  const auto is_byte = [](float weight) { return weight == std::floor(weight) && weight >= -128 && weight <= 127; };
  if (std::ranges::all_of(channel, is_byte)) return 1;
  for (int steps = std::ranges::max(channel) < largest ? 128 : 127; steps > 0; --steps) {
    const float step = largest / static_cast<float>(steps);
    const auto on_grid = [&](float weight) { return std::abs(weight / step - std::nearbyint(weight / step)) < 1e-3F; };
    if (std::ranges::all_of(channel, on_grid)) return step;
  }
  return largest / 127;
}

QuantizedWeights quantize_channels(const Tensor& weights, int64_t axis, DType type) {
  const Shape& shape = weights.shape();
  QuantizedWeights result{Tensor(type, shape), {.scales = std::vector<float>(shape[axis], 1), .axis = axis}};
  const std::span<const float> from = weights.as<float>();
  const std::span<uint8_t> to = result.steps.as<uint8_t>();
  parallel_for(shape[axis], [&](int64_t position) {
    std::vector<float> channel;
    for_each_in_channel(shape, axis, position, [&](int64_t i) { channel.push_back(from[i]); });
    const float largest = std::max(std::ranges::max(channel), -std::ranges::min(channel));
    if (!(largest > 1e-30F)) return;
    const float step = type == DType::I8 ? integer_step(channel, largest) : largest / 448;
    result.quantization.scales[position] = step;
    for_each_in_channel(shape, axis, position, [&](int64_t i) {
      to[i] = type == DType::I8 ? static_cast<uint8_t>(std::lrint(from[i] / step)) : float_to_fp8(from[i] / step, 3);
    });
  });
  return result;
}

}  // namespace

Tensor narrowed(const Tensor& weights, DType type) {
  return Conversions::get(weights, 0, type, [&] { return QuantizedWeights{weights.converted(type)}; }).steps;
}

QuantizedWeights quantized(const Tensor& weights, int64_t axis, DType type) {
  return Conversions::get(weights, axis, type, [&] { return quantize_channels(weights, axis, type); });
}

Tensor QuantizedWeights::numbers() const {
  Tensor result = steps.converted(DType::F32);
  const std::span<float> values = result.as<float>();
  for (size_t channel = 0; channel < quantization.scales.size(); ++channel) {
    for_each_in_channel(steps.shape(), quantization.axis, channel,
                        [&](int64_t i) { values[i] *= quantization.scales[channel]; });
  }
  return result;
}

}  // namespace pn::precision
