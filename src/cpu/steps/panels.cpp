#include "cpu/steps/panels.h"

#include <algorithm>

namespace pn::cpu {

std::vector<int64_t> panel_widths(const Tiles& tiles, int64_t columns) {
  const int64_t vectors = ceil_div(columns, tiles.lanes);
  // A narrow panel loads more for each multiplication.
  const auto cost = [&](int64_t width) {
    const auto panel = [](int64_t size) { return size == 0 ? 0 : 100 * size + (size == 1 ? 40 : size == 2 ? 8 : 4); };
    return vectors / (width / tiles.lanes) * panel(width / tiles.lanes) + panel(vectors % (width / tiles.lanes));
  };
  std::vector<int64_t> widths;
  for (int64_t size = std::min<int64_t>(vectors, tiles.widest_panel); size >= std::min<int64_t>(vectors, 2); --size) {
    widths.push_back(size * tiles.lanes);
  }
  std::ranges::stable_sort(widths, {}, cost);
  return widths;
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

std::vector<int32_t> even_offsets(int64_t count, int64_t stride) {
  std::vector<int32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<int32_t>(i * stride);
  return offsets;
}

}  // namespace pn::cpu
