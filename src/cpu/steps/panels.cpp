#include "cpu/steps/panels.h"

#include <algorithm>

namespace pn::cpu {
namespace {

/// For panels of `size` vectors. A narrow panel loads more for each multiplication.
int64_t cost_of_panels(int64_t vectors, int64_t size) {
  const auto panel = [](int64_t own) { return own == 0 ? 0 : 100 * own + (own == 1 ? 40 : own == 2 ? 8 : 4); };
  return vectors / size * panel(size) + panel(vectors % size);
}

}  // namespace

std::vector<int64_t> panel_widths(const Tiles& tiles, int64_t columns) {
  const int64_t vectors = ceil_div(columns, tiles.lanes);
  std::vector<int64_t> widths;
  for (int64_t size = std::min<int64_t>(vectors, tiles.widest_panel); size >= std::min<int64_t>(vectors, 2); --size) {
    widths.push_back(size * tiles.lanes);
  }
  std::ranges::stable_sort(widths, {}, [&](int64_t width) { return cost_of_panels(vectors, width / tiles.lanes); });
  return widths;
}

int64_t best_panel_width(const Tiles& tiles, int64_t columns) {
  const int64_t vectors = ceil_div(columns, tiles.lanes);
  int64_t best = std::min<int64_t>(vectors, tiles.widest_panel);
  for (int64_t size = best - 1; size >= 2; --size) {
    if (cost_of_panels(vectors, size) < cost_of_panels(vectors, best)) best = size;
  }
  return best * tiles.lanes;
}

int64_t pixel_shares(const Panels& panels, int64_t pixels, int threads) {
  if (panels.columns <= pixels) return threads;
  int64_t shares = 1;
  const auto is_even = [&] { return round_up(shares * panels.count(), threads) * 10 <= shares * panels.count() * 11; };
  while (!is_even() && (shares + 1) * 8 <= pixels) ++shares;
  return shares;
}

std::byte* pack_steps(const Kernels& kernels, Arithmetic arithmetic, Matrix source, int64_t length, int64_t columns,
                      std::byte* panel, int32_t* column_sums) {
  const int64_t width = round_up(columns, kernels.tiles.lanes);
  if (arithmetic == Arithmetic::F32) {
    if (width > columns) std::memset(panel, 0, length * width * 4);
    kernels.convert(source, {panel, width}, length, columns);
    return panel + length * width * 4;
  }
  constexpr int64_t kRows = 32;
  const int64_t numbers = numbers_per_step(arithmetic);
  const Storage storage = source.encoding.storage;
  const int64_t size = storage == Storage::F32 ? 4 : storage == Storage::BF16 || storage == Storage::F16 ? 2 : 1;
  alignas(64) float rows[kRows * kWideTiles.lanes * kWideTiles.widest_panel];
  for (int64_t first = 0; first < length; first += kRows) {
    const int64_t count = std::min(kRows, length - first);
    const int64_t steps = ceil_div(count, numbers);
    if (width > columns || count < steps * numbers) std::fill_n(rows, steps * numbers * width, 0.0F);
    kernels.convert(source, {rows, width}, count, columns);
    kernels.interleave(arithmetic, rows, steps, width, panel);
    if (column_sums) {
      float sums[kWideTiles.lanes * kWideTiles.widest_panel] = {};
      kernels.fold_rows(Fold::Sum, rows, width, count, columns, sums);
      for (int64_t column = 0; column < columns; ++column) column_sums[column] += static_cast<int32_t>(sums[column]);
    }
    source.data = static_cast<std::byte*>(source.data) + kRows * source.row_stride * size;
    panel += steps * width * 4;
  }
  return panel;
}

void space_evenly(std::vector<int32_t>& offsets, int64_t count, int64_t stride) {
  if (offsets.size() > 1 && offsets[1] != stride) offsets.clear();
  const int64_t known = std::ssize(offsets);
  if (known < count) offsets.resize(count);
  for (int64_t i = known; i < count; ++i) offsets[i] = static_cast<int32_t>(i * stride);
}

}  // namespace pn::cpu
