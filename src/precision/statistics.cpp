#include "precision/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace pn::precision {
namespace {

constexpr int64_t kLanes = 16;  // Independent partial results, which the compiler keeps in vector registers.
constexpr int64_t kMostCounted = 1 << 16;

void widen_range(std::span<const float> values, float& lowest, float& highest) {
  std::array<float, kLanes> low;
  std::array<float, kLanes> high;
  low.fill(lowest);
  high.fill(highest);
  const auto take = [&](int64_t lane, float value) {
    const float finite_or_nan = value + value * 0;  // NaN loses both comparisons.
    low[lane] = finite_or_nan < low[lane] ? finite_or_nan : low[lane];
    high[lane] = finite_or_nan > high[lane] ? finite_or_nan : high[lane];
  };
  size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < kLanes; ++lane) take(lane, values[i + lane]);
  }
  for (; i < values.size(); ++i) take(0, values[i]);
  lowest = std::ranges::min(low);
  highest = std::ranges::max(high);
}

double sum_of(std::span<const float> values) {
  std::array<float, kLanes> sums{};
  size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += values[i + lane];
  }
  return std::accumulate(values.begin() + i, values.end(), std::accumulate(sums.begin(), sums.end(), 0.0));
}

void grow_histogram(Statistics& statistics) {
  constexpr int kBins = Statistics::kBins;
  const float needed = std::ldexp(1.0F, std::clamp(std::ilogb(statistics.magnitude()), -60, 126) + 1);
  if (statistics.histogram.empty()) {
    statistics.histogram.resize(kBins);
    statistics.reach = needed;
  }
  for (; statistics.reach < needed; statistics.reach *= 2) {
    std::vector<uint32_t> merged(kBins);
    for (int bin = 0; bin < kBins; ++bin) merged[kBins / 4 + bin / 2] += statistics.histogram[bin];
    statistics.histogram = std::move(merged);
  }
}

}  // namespace

int64_t counting_step(int64_t count) {
  int64_t step = std::max<int64_t>(ceil_div(count, kMostCounted), 1);
  while (count > 0 && std::gcd(step, count) != 1) ++step;  // Else it would keep to a few columns or channels.
  return step;
}

void Statistics::widen(std::span<const float> values) { widen_range(values, lowest, highest); }

void Statistics::add_spread(std::span<const float> values, int64_t step) {
  if (values.empty() || lowest > highest) return;
  grow_histogram(*this);
  const float bins_per_unit = kBins / 2.0F / reach;
  for (size_t i = 0; i < values.size(); i += step) {
    if (!std::isfinite(values[i])) continue;
    ++histogram[std::clamp(static_cast<int>(values[i] * bins_per_unit + kBins / 2.0F), 0, kBins - 1)];
  }
}

void Statistics::add_channel_sums(std::span<const double> sums, double count) {
  if (count == 0 || lowest > highest) return;
  if (channel_count == 0) channel_sums.resize(sums.size());
  if (channel_sums.size() != sums.size()) return channel_sums.clear();
  std::ranges::transform(channel_sums, sums, channel_sums.begin(), std::plus());
  channel_count += count;
}

void Statistics::add(const Tensor& tensor) {
  const std::span<const float> values = tensor.as<float>();
  widen(values);
  add_spread(values, counting_step(tensor.count()));
  if (tensor.shape().size() < 3 || values.empty()) return;
  const int64_t channels = tensor.shape()[1];
  const int64_t plane = tensor.count() / (tensor.shape()[0] * channels);
  std::vector<double> sums(channels);
  for (int64_t i = 0; i * plane < tensor.count(); ++i) sums[i % channels] += sum_of(values.subspan(i * plane, plane));
  add_channel_sums(sums, static_cast<double>(tensor.shape()[0] * plane));
}

float Statistics::magnitude() const { return lowest > highest ? 0 : std::max(-lowest, highest); }

float largest_magnitude(const Tensor& tensor) {
  float lowest = 0;
  float highest = 0;
  widen_range(tensor.as<float>(), lowest, highest);
  return std::max(-lowest, highest);
}

}  // namespace pn::precision
