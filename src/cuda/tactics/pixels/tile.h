// How the blocks of kernels/pixel_block.cuh share out an image.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

struct PixelTile {
  const Unit* unit;  // The Reduce or Normalize.
  PixelRows rows;
  int64_t channels, chunks;
  int64_t cluster = 1;  // Its blocks. It holds all the chunks, which then need no second kernel.
  int64_t least_threads = 32;

  [[nodiscard]] bool in_cluster() const { return cluster > 1; }
  [[nodiscard]] bool normalizes() const { return unit->anchor->as<op::Normalize>() != nullptr; }
  [[nodiscard]] int64_t chunk() const { return std::max<int64_t>(ceil_div(rows.pixels.typical(), chunks), 1); }
  [[nodiscard]] int64_t lanes() const { return channels / rows.vector(); }
  [[nodiscard]] int64_t tiles() const { return ceil_div(rows.channels, channels); }
  [[nodiscard]] int64_t blocks() const { return rows.images.typical() * tiles() * chunks; }
  [[nodiscard]] int64_t threads() const;
  /// The pixels that each thread holds in registers for a second visit. None if they are too many.
  [[nodiscard]] int64_t kept_turns() const;
  [[nodiscard]] int64_t shared_bytes() const;
  /// On the busiest multiprocessor.
  [[nodiscard]] int64_t blocks_together(const DeviceFacts& device) const;
  /// Of one visit to all the pixels.
  [[nodiscard]] double pass_microseconds(const Context& context) const;

  /// The vector of channels at the kernel's variables `image`, `pixel` and `vector`.
  [[nodiscard]] Lanes lanes_in(const Sizes& shape) const;
  /// A Reduce's result at the kernel's variables `image` and `channel`.
  [[nodiscard]] Lanes reduced_lane(const Graph& graph) const;
  /// The value of that result, given the kernel's `total`.
  [[nodiscard]] std::string reduced() const;
  /// Writes all that PixelBlock needs. `revisits` says whether the kernel visits the pixels twice.
  void write(KernelWriter& writer, const Graph& graph, std::string_view phase, bool revisits, int64_t all_bytes) const;
};

}  // namespace pn::cuda
