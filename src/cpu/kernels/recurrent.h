// One time step of a recurrent layer: the product for a single sequence, and the gates.
#pragma once

#include "cpu/kernels/functions.h"
#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

template <int Panels>
PN_INLINE void multiply_row_by(const float* row, int64_t depth, const float* panels, const float* start, float* out) {
  Floats sums[2 * Panels];
  PN_UNROLL for (int v = 0; v < 2 * Panels; ++v) sums[v] = load(start + v * kLanes);
  const int64_t panel_floats = depth * 2 * kLanes;
  for (int64_t step = 0; step < depth; ++step, panels += 2 * kLanes) {
    const Floats factor = splat(row[step]);
    PN_UNROLL for (int v = 0; v < 2 * Panels; ++v) {
      sums[v] += factor * load(panels + v / 2 * panel_floats + v % 2 * kLanes);
    }
  }
  PN_UNROLL for (int v = 0; v < 2 * Panels; ++v) store(out + v * kLanes, sums[v]);
}

void multiply_row(const float* row, int64_t depth, const float* panels, int64_t count, const float* start, float* out) {
  constexpr int64_t kWidth = 2 * kLanes;
  for (; count > 0; count -= 4, panels += 4 * kWidth * depth, start += 4 * kWidth, out += 4 * kWidth) {
    if (count == 1) return multiply_row_by<1>(row, depth, panels, start, out);
    if (count == 2) return multiply_row_by<2>(row, depth, panels, start, out);
    if (count == 3) return multiply_row_by<3>(row, depth, panels, start, out);
    multiply_row_by<4>(row, depth, panels, start, out);
  }
}

template <Cell Kind>
void advance_cells_of(const CellRow& given) {
  const CellRow row = given;
  for_vectors(row.count, [&](int64_t first, int64_t count) PN_LAMBDA {
    const auto input = [&](int gate) PN_LAMBDA { return load(row.inputs + gate * row.input_stride + first, count); };
    const auto product = [&](int gate) PN_LAMBDA { return load(row.products + gate * row.product_stride + first); };
    const auto sum = [&](int gate) PN_LAMBDA { return input(gate) + product(gate); };
    const auto share = [&](int gate) PN_LAMBDA { return activate<Activation::Sigmoid>(sum(gate)); };
    Floats result;
    if constexpr (Kind == Cell::Lstm) {
      const Floats memory = share(2) * load(row.memory + first) + share(0) * tanh(sum(3));
      store(row.memory + first, memory);
      result = share(1);
    } else if constexpr (Kind == Cell::Gru) {
      const Floats candidate = tanh(input(2) + share(1) * product(2));
      result = candidate + share(0) * (load(row.before + first) - candidate);
    } else {
      result = Kind == Cell::Tanh ? tanh(sum(0)) : at_least(sum(0), Floats{});
    }
    store(row.after + first, result);
    if constexpr (Kind != Cell::Lstm) store(row.result + first, result, count);
  });
  // In a loop of its own, since the processor cannot look far enough ahead to overlap chains as long as both.
  for_vectors(Kind == Cell::Lstm ? row.count : 0, [&](int64_t first, int64_t count) PN_LAMBDA {
    const Floats result = load(row.after + first) * tanh(load(row.memory + first));
    store(row.after + first, result);
    store(row.result + first, result, count);
  });
}

void advance_cells(Cell kind, const CellRow& row) {
  if (kind == Cell::Lstm) return advance_cells_of<Cell::Lstm>(row);
  if (kind == Cell::Gru) return advance_cells_of<Cell::Gru>(row);
  kind == Cell::Tanh ? advance_cells_of<Cell::Tanh>(row) : advance_cells_of<Cell::Relu>(row);
}

}  // namespace
}  // namespace pn::cpu
