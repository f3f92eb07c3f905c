// How kernels want their weights laid out, as plain data. Size classes use different layouts of the same weights, so
// an engine with several stores the weights once, with these recipes, and packs them on their way to the GPU.
#pragma once

#include <variant>

#include "graph/tensor.h"

namespace pn::cuda {

/// `count` input channels of a bundle from `first` on, at one tap.
struct DepthRun {
  int64_t tap = 0, first = 0, count = 0;
  PN_FIELDS(tap, first, count)
};

/// For `gemm` and `wgmma`, from one source. A line is `row_bytes` of the sum for every channel, swizzled by that many
/// bytes. Any tile's part of a line is then its image in shared memory, so tiles of all widths read one packing.
struct ProductPacking {
  /// A tile may reach past the channels by less than this. What it reads there only makes results that are dropped.
  static constexpr int64_t kWidestTile = 256;

  bool is_convolution = false;
  int64_t channels = 0, depth = 0, taps = 1;
  int64_t group_channels = 0, bundle_channels = 0;
  int64_t vector = 0, row_bytes = 0;
  /// One for each 16 bytes along the sum; the rest of those bytes are zeros.
  std::vector<DepthRun> runs;
  PN_FIELDS(is_convolution, channels, depth, taps, group_channels, bundle_channels, vector, row_bytes, runs)

  [[nodiscard]] int64_t line_bytes() const { return round_up(channels, 4 * vector) * row_bytes; }
  [[nodiscard]] int64_t lines() const { return std::ssize(runs) / std::max<int64_t>(row_bytes / 16, 1); }
  [[nodiscard]] int64_t bytes() const { return vector > 0 ? lines() * line_bytes() + kWidestTile * row_bytes : 0; }
};

/// For `chain`, from each stage's weights and then any bias, which for 8-bit weights their scales follow. Its terms are
/// those of tactics/chain/layout.h.
struct ChainPacking {
  struct Feed {
    int64_t input_first = 0, count = 0, steps = 0;
    PN_FIELDS(input_first, count, steps)
  };
  struct Stage {
    int64_t outputs = 0, group_width = 0, taps = 1;
    int64_t folded_taps = 0;  // Of a row of the window, if those lie among the input's channels.
    std::vector<Feed> feeds;
    bool shared = false;
    int64_t all_blocks = 0, blocks = 1, slices = 1, width = 4;
    int64_t weights_at = 0, bias_at = 0;
    PN_FIELDS(outputs, group_width, taps, folded_taps, feeds, shared, all_blocks, blocks, slices, width, weights_at,
              bias_at)
  };

  bool are_matrices = false;  // Then they have no biases, unless they have 8 bits.
  int64_t shares = 1, common_bytes = 0, share_bytes = 0;
  std::vector<Stage> stages;
  PN_FIELDS(are_matrices, shares, common_bytes, share_bytes, stages)

  [[nodiscard]] int64_t bytes() const { return common_bytes + shares * share_bytes; }
};

struct Recipe {
  std::vector<Tensor> sources;
  std::variant<ProductPacking, ChainPacking> packing;
  PN_FIELDS(sources, packing)

  [[nodiscard]] int64_t bytes() const {
    return std::visit([](const auto& layout) { return layout.bytes(); }, packing);
  }
  /// Throws Error if the packing does not suit the sources.
  [[nodiscard]] Tensor pack() const {
    return std::visit([this](const auto& layout) { return pack(layout); }, packing);
  }

 private:
  [[nodiscard]] Tensor pack(const ProductPacking& layout) const;
  [[nodiscard]] Tensor pack(const ChainPacking& layout) const;
};

}  // namespace pn::cuda
