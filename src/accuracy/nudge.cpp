#include "accuracy/nudge.h"

#include <cmath>
#include <random>

namespace pn::accuracy {
namespace {

constexpr int64_t kLeastWeights = 16;  // Fewer are more often settings, such as a Resize's scales.
constexpr int64_t kMostNudgedBytes = int64_t{1} << 29;

}  // namespace

Tensor nudged(const Tensor& values, bool upwards, float by) {
  if (values.type() != DType::F32) return values;
  Tensor result = Tensor::from_bytes(DType::F32, values.shape(), values.bytes());
  std::minstd_rand random(values.count());
  for (float& value : result.as<float>()) {
    const bool grows = (random() >> 16 & 1) == (upwards ? 1 : 0);
    if (value != std::floor(value)) value *= grows ? 1 + by : 1 - by;
  }
  return result;
}

void nudge_weights(Graph& graph, float by) {
  int64_t bytes = 0;
  for (const Value& value : graph.values) bytes += value.constant ? value.constant->byte_size() : 0;
  if (bytes > kMostNudgedBytes) return;
  for (Value& value : graph.values) {
    if (value.constant && value.constant->count() >= kLeastWeights) value.constant = nudged(*value.constant, true, by);
  }
}

}  // namespace pn::accuracy
