#include "engine/repeated_batch.h"

#include <bit>
#include <cmath>

namespace pn::engine {
namespace {

constexpr int64_t kDistinctEntries = 2;

/// Nothing if a port has the symbol in any other way than as one whole axis.
std::optional<std::vector<int>> axes_of(const Symbol& symbol, const std::vector<SizedPort>& ports) {
  std::vector<int> axes(ports.size(), -1);
  for (size_t i = 0; i < ports.size(); ++i) {
    for (int axis = 0; axis < ports[i].shape.size(); ++axis) {
      const Size& extent = ports[i].shape[axis];
      if (std::ranges::count(extent.symbols(), symbol) == 0) continue;
      if (extent != Size(symbol) || axes[i] >= 0) return std::nullopt;
      axes[i] = axis;
    }
  }
  return axes;
}

std::vector<Tensor> repeated(std::vector<Tensor> tensors, const std::vector<int>& axes, int64_t entries) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (axes[i] < 0) continue;
    const Tensor few = tensors[i];
    Shape shape = few.shape();
    const int64_t held = std::exchange(shape[axes[i]], entries);
    const int64_t entry_bytes = element_count(Shape(shape.begin() + axes[i] + 1, shape.end())) * size_of(few.type());
    tensors[i] = Tensor(few.type(), shape);
    std::byte* to = tensors[i].data();
    for (int64_t start = 0; start < few.byte_size(); start += held * entry_bytes) {
      for (uint64_t entry = 0; entry < entries; ++entry) {
        // An order with no period, so that a kernel which reads the wrong entry does not get an equal one every time.
        to = std::copy_n(few.data() + start + std::popcount(entry + 1) % held * entry_bytes, entry_bytes, to);
      }
    }
  }
  return tensors;
}

bool nearly_equal(const Tensor& a, const Tensor& b) {
  constexpr double kRounding = 1e-4;
  if (a.shape() != b.shape()) return false;
  double peak = 0;
  double gap = 0;
  for (int64_t i = 0; i < a.count(); ++i) {
    peak = std::max(peak, std::abs(a.real(i)));
    gap = std::max(gap, std::abs(a.real(i) - b.real(i)));
  }
  return gap <= kRounding * peak;
}

}  // namespace

std::optional<RepeatedBatch> RepeatedBatch::find(const Solver& range, const accuracy::Runner& truth,
                                                 const InputMaker& inputs) {
  const Signature& signature = range.signature();
  if (std::ranges::any_of(signature.typical_outputs(), is_measured)) return std::nullopt;
  for (const Symbol& symbol : range.open_symbols()) {
    const auto input_axes = axes_of(symbol, signature.inputs);
    const auto output_axes = axes_of(symbol, signature.outputs);
    if (!input_axes || !output_axes || std::ranges::count(*output_axes, -1) > 0) continue;
    RepeatedBatch found;
    found.batch_ = symbol;
    found.input_axes_ = *input_axes;
    found.output_axes_ = *output_axes;
    Point trial = range.typical();
    for (const Symbol& other : range.open_symbols()) trial[other.index] -= (other.typical - other.low) * 3 / 4;
    trial[symbol.index] = std::max(kDistinctEntries, symbol.low) + 1;
    trial = range.nearest_taken(trial).value_or(trial);
    const Point few = found.distinct(trial);
    if (few == trial || !range.solve(range.shapes_at(trial)) || !range.solve(range.shapes_at(few))) continue;
    try {
      const std::vector<Tensor> small = inputs(few);
      const std::vector<Tensor> expected = found.repeat_outputs(truth(small), trial);
      if (std::ranges::equal(truth(found.repeat_inputs(small, trial)), expected, nearly_equal)) return found;
    } catch (const Error&) {
      continue;  // Then nothing is known, and the truth runs on whole batches.
    }
  }
  return std::nullopt;
}

Point RepeatedBatch::distinct(Point point) const {
  point[batch_.index] = std::min(point[batch_.index], std::max(kDistinctEntries, batch_.low));
  return point;
}

std::vector<Tensor> RepeatedBatch::repeat_inputs(const std::vector<Tensor>& inputs, const Point& point) const {
  return repeated(inputs, input_axes_, point[batch_.index]);
}

std::vector<Tensor> RepeatedBatch::repeat_outputs(const std::vector<Tensor>& outputs, const Point& point) const {
  return repeated(outputs, output_axes_, point[batch_.index]);
}

}  // namespace pn::engine
