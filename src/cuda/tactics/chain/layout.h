// A chain under one tiling: what each plane covers, where it lies in shared memory, and how warps share each stage.
#pragma once

#include "cuda/tactics/chain/chain.h"

namespace pn::cuda::chain {

struct Tiling {
  Pair tile{1, 16};
  int64_t shares = 1;      // Blocks that share out the last stage's channels.
  bool clustered = false;  // Whether they share out earlier stages too.
  int64_t warps = 8;
};

struct PlaneLayout {
  Pair step{0, 0}, origin{0, 0}, extent{0, 0};
  int64_t channels = 0;  // That one block holds, before padding.
  int64_t pixel_bytes = 0, row_pitch = 0, at = 0;
  bool paired = true;
  bool windowed = true;  // Whether a block holds only its share of the channels.

  [[nodiscard]] int64_t pixels() const { return extent[0] * extent[1]; }
};

/// Cycles that a stage keeps a multiprocessor's units busy, and cycles that one warp needs however idle they are.
struct StageCost {
  double products = 0, epilogue = 0, product_latency = 0, epilogue_latency = 0;
};

struct StageLayout {
  bool shared = false;
  int64_t all_blocks = 0;  // Of 16 channels, in one thread block.
  int64_t row_tiles = 1, blocks = 1, slices = 1;
  int64_t weights_at = 0, bias_at = 0, partials_at = 0;
  StageCost cost;

  /// Adjacent channels that a thread holds.
  [[nodiscard]] int64_t width() const { return blocks % 2 == 0 ? 8 : 4; }
};

struct Layout {
  Tiling tiling;
  std::vector<PlaneLayout> planes;
  std::vector<StageLayout> stages;
  int64_t common_bytes = 0, share_bytes = 0, shared_memory = 0;
  int64_t barriers_at = 0;  // One for each stage, in a cluster.
  int64_t resident = 1;     // Blocks that fit a multiprocessor.
};

/// Nothing if the tiling does not fit the chain or the device.
std::optional<Layout> lay_out(const Chain& chain, const Tiling& tiling, const DeviceFacts& device);

/// The tiles down and across an image.
std::array<Size, 2> tiles_in_image(const Chain& chain, const Layout& layout);
/// Over all images. Quick, for estimates.
int64_t tiles_at(const Chain& chain, const Layout& layout, SymbolValues values);
/// Blocks along the grid's x axis; fewer than the tiles if they take several in turn.
int64_t blocks_for(const Chain& chain, const Layout& layout, const DeviceFacts& device, const SizeClass& sizes);

/// Blocks that the kernel's registers must leave room for, so that the next kernel can start beside it.
inline int64_t blocks_by_registers(int64_t warps) { return warps == 4 ? 4 : 2; }

}  // namespace pn::cuda::chain
