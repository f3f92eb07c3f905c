// The ways to tile a product for kernels/warpgroup_product.cuh, and how long each should take.
#pragma once

#include "cuda/tactics/product.h"

namespace pn::cuda {

struct WarpgroupTile {
  // What is chosen.
  int64_t groups = 1, slabs = 1;  // Warpgroups, and the slabs of 64 rows that each holds.
  int64_t columns = 0;
  int64_t splits = 1;
  int64_t blocks = 1;  // That share a multiprocessor.
  bool patch = false;

  // What follows from it.
  int64_t row_bytes = 0, channel_blocks = 0;
  int64_t squares_across = 1, patch_width = 0, patch_height = 0;
  int64_t copied_bytes = 0, input_bytes = 0;  // Into a stage of inputs, and its size.
  int64_t input_steps = 0;                    // For one split.
  int64_t input_stages = 0, weight_stages = 0, taps_per_stage = 1;
  int64_t column_tiles = 0, workers = 0;
  bool one_tile = true;  // Whether a block is planned for one tile of rows. Then any further ones are further turns.
  int64_t shared_bytes = 0;
  int64_t fetch_ahead = 1;
  bool weights_stay = false;
  double microseconds = 0;

  [[nodiscard]] int64_t rows() const { return 64 * groups * slabs; }
  [[nodiscard]] int64_t threads() const { return 128 * groups + 64; }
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
  [[nodiscard]] std::string name() const;
};

/// Whether the device has the instructions, and the route allows them.
bool has_warpgroups(const Context& context);

/// The promising ones, the fastest by estimate first.
std::vector<WarpgroupTile> warpgroup_tiles(const Product& product, const Context& context);

}  // namespace pn::cuda
