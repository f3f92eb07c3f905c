// The ways to tile a product for kernels/warpgroup_product.cuh, and how long each should take.
#pragma once

#include "cuda/tactics/product/product.h"
#include "cuda/tactics/warpgroup/crew.h"

namespace pn::cuda {

struct WarpgroupTile {
  // What is chosen.
  int64_t groups = 1, slabs = 1;  // Warpgroups, and the slabs of 64 rows that each holds.
  int64_t columns = 0;            // Of all the matrices together.
  int64_t splits = 1;
  int64_t blocks = 1;  // That share a multiprocessor.
  bool patch = false;
  int64_t teams = 1;    // Each of `groups` warpgroups, with a tile of its own.
  bool pair = false;    // Whether two blocks share each copy of the weights.
  int64_t sharers = 1;  // The layers that run side by side, each on its share of the multiprocessors.

  // What follows from it.
  int64_t row_bytes = 0, channel_blocks = 0;
  int64_t squares_across = 1, patch_width = 0, patch_height = 0;
  int64_t copied_bytes = 0, input_bytes = 0;  // Into a stage of inputs, and its size.
  int64_t input_steps = 0;                    // For one split.
  int64_t input_stages = 0, weight_stages = 0, taps_per_stage = 1;
  int64_t column_tiles = 0;
  bool one_tile = true;     // Whether a block is planned for one tile of rows. Then any further ones are further turns.
  int64_t workers = 0;      // Blocks or pairs. With one_tile, the tiles of rows that it is planned for.
  bool rows_first = false;  // Whether neighbouring workers take neighbouring rows, rather than columns.
  Crew crew;
  int64_t shared_bytes = 0;
  int64_t fetch_ahead = 1;
  bool weights_stay = false;
  double microseconds = 0;

  [[nodiscard]] int64_t rows() const { return 64 * groups * slabs; }
  /// Of the result, that one warp holds.
  [[nodiscard]] int64_t warp_columns(const Product& product) const { return columns / product.matrices(); }
  [[nodiscard]] int64_t blocks_of_worker() const { return pair ? 2 : 1; }
  [[nodiscard]] int64_t grid() const { return workers * (one_tile ? column_tiles * splits : blocks_of_worker()); }
  /// The outputs of one tile, down and across an image.
  [[nodiscard]] int64_t height() const { return patch ? 8 * groups * slabs / squares_across : 1; }
  [[nodiscard]] int64_t width() const { return patch ? 8 * squares_across : 1; }
  /// For `planes` images of these sides. The sizes are all numbers, or all Sizes.
  template <class Count>
  [[nodiscard]] Count row_tiles(const Count& planes, const Count& down, const Count& across) const {
    if (!patch) return ceil_div(planes * down * across, rows());
    return planes * ceil_div(down, height()) * ceil_div(across, width());
  }
  [[nodiscard]] Size row_tiles(const Product& product) const {
    return row_tiles(product.images * product.z.output, product.y.output, product.x.output);
  }
  [[nodiscard]] std::string name(const Product& product) const;
};

/// All that fit, the fastest by estimate first.
std::vector<WarpgroupTile> warpgroup_tiles(const Product& product, const Context& context, int64_t sharers = 1);

}  // namespace pn::cuda
