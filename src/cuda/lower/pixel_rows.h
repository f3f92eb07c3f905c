// Reductions and normalisations over an image's pixels, such as a global pooling or an instance or group norm.
// Convolutions leave channels side by side, so each such row lies scattered and gets a tactic of its own.
#pragma once

#include "graph/graph.h"

namespace pn::cuda {

/// The axes of the node's input that one result depends on.
Shape row_axes(const Node& node, int64_t rank);

/// A row is every pixel of `group` neighbouring channels of one image.
struct PixelRows {
  Size images;
  int64_t channels = 0, group = 1;
  Size pixels;
  int64_t first_pixel_axis = 2;  // 3 where the channels take two axes, as in grouped_shape().

  /// The fewest channels that are both whole groups and whole vectors.
  [[nodiscard]] int64_t least_tile() const;
  [[nodiscard]] int64_t vector() const;
  [[nodiscard]] Sizes grouped_shape() const { return {images, channels / group, group, pixels}; }
};

/// By the output of each Reduce and Normalize that has such rows.
std::unordered_map<ValueId, PixelRows> find_pixel_rows(const Graph& graph);

/// A Normalize over groups of an image's channels, which a Reshape has put on an axis of their own.
struct GroupNorm {
  const Node* node = nullptr;
  ValueId image = kNone;
  PixelRows rows;
};
std::vector<GroupNorm> find_group_norms(const Graph& graph);

}  // namespace pn::cuda
