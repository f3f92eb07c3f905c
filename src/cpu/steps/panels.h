// The right-hand side of a product, packed as the kernels read it.
#pragma once

#include "cpu/kernels/kernels.h"
#include "graph/types.h"

namespace pn::cpu {

/// The numbers in one step of a product's depth.
inline int64_t numbers_per_step(Arithmetic arithmetic) { return int64_t{1} << static_cast<int>(arithmetic); }

inline DType type_of(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::F32 ? DType::F32 : arithmetic == Arithmetic::BF16 ? DType::BF16 : DType::I8;
}

/// Panels of `width` columns, one after another. The last may be narrower, and is padded to whole vectors.
struct Panels {
  int64_t columns = 0, depth = 0, width = 0, lanes = 0;
  int64_t header_bytes = 0;  // In each panel, beside its steps.

  [[nodiscard]] int64_t count() const { return ceil_div(columns, width); }
  [[nodiscard]] int64_t padded_columns() const { return round_up(columns, lanes); }
  [[nodiscard]] int64_t bytes() const { return padded_columns() * depth * 4 + count() * header_bytes; }
  [[nodiscard]] int64_t offset(int64_t panel) const { return panel * (width * depth * 4 + header_bytes); }
  [[nodiscard]] int64_t columns_of(int64_t panel) const { return std::min(width, columns - panel * width); }
  [[nodiscard]] int64_t step_bytes(int64_t panel) const { return round_up(columns_of(panel), lanes) * 4; }
};

/// The panel widths worth trying for this many columns, the most promising first.
std::vector<int64_t> panel_widths(const Tiles& tiles, int64_t columns);

/// The first of those.
int64_t best_panel_width(const Tiles& tiles, int64_t columns);

/// Threads share out the pixels, unless the weights are the larger part: then the pixels are divided only as far as
/// is needed to give each thread as many panels as the next.
int64_t pixel_shares(const Panels& panels, int64_t pixels, int threads);

/// Packs `length` rows of `source`, padded with zeros to whole steps, and returns the end of what it wrote.
/// For Int8, adds each column's sum to `column_sums`.
std::byte* pack_steps(const Kernels& kernels, Arithmetic arithmetic, Matrix source, int64_t length, int64_t columns,
                      std::byte* panel, int32_t* column_sums = nullptr);

/// Makes `offsets` start with `count` multiples of `stride`, from 0. It must be empty, or have been filled this way.
void space_evenly(std::vector<int32_t>& offsets, int64_t count, int64_t stride);

/// The size of the equal parts of `total`, none much above `limit`, whose number is a multiple of `parts`.
inline int64_t even_share(int64_t total, int64_t limit, int64_t parts = 1) {
  return ceil_div(total, round_up(ceil_div(total, std::max<int64_t>(limit, 1)), parts));
}

}  // namespace pn::cpu
