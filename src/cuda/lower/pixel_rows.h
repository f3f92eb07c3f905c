// Reductions and normalisations over an image's pixels, such as a global pooling or an instance or group norm.
// Convolutions leave channels side by side, so each such row lies scattered and gets a tactic of its own.
#pragma once

#include "graph/graph.h"

namespace pn::cuda {

/// A row is every pixel of `group` neighbouring channels of one image.
struct PixelRows {
  int64_t images = 0, channels = 0, group = 1, pixels = 0;
  int64_t first_pixel_axis = 2;  // 3 where the channels take two axes: [images, groups, group, pixels].

  /// The fewest channels that are both whole groups and whole vectors.
  [[nodiscard]] int64_t least_tile() const;
  [[nodiscard]] int64_t vector() const;
};

/// By the output of each Reduce and Normalize that has such rows.
std::unordered_map<ValueId, PixelRows> find_pixel_rows(const Graph& graph);

/// Exporters flatten each group of a group norm into one axis. This gives such a Normalize the four axes above, and
/// moves the Map that follows it there too, so that it can be an epilogue. Nothing if the graph has none.
std::optional<Graph> unflatten_groups(const Graph& graph);

}  // namespace pn::cuda
