// Changes of the graph that serve single kernels. Unlike the passes, they follow the choice of precision, so that they
// can keep partial results in FP32 and need no calibration. Each gives nothing if the graph has no such layer.
#pragma once

#include "cuda/lower/pixel_rows.h"
#include "route/choices.h"

namespace pn::cuda {

/// Computes equal parts of the batch apart, up to the last tensor of `least_bytes`. Side by side, one part's kernels
/// fill the gaps between the other's. One after the other, each keeps its tensors in the L2 cache.
std::optional<Graph> cut_batch(const Graph& graph, int64_t parts, int64_t least_bytes);

/// The fused attention kernels multiply 16-bit numbers. In FP32, all but the smallest layers are faster as two tiled
/// products around a softmax, although those store the scores.
std::optional<Graph> expand_attention(const Graph& graph);

/// A vision transformer starts with a convolution over three channels whose large windows do not overlap, which would
/// multiply mostly padding. Each window's pixels become the channels of a pointwise convolution.
std::optional<Graph> unfold_patches(const Graph& graph);

/// An INT8 convolution whose windows can be clipped in more than kMostZones ways reads a padded copy of its input.
std::optional<Graph> pad_wide_windows(const Graph& graph);

/// Exporters flatten each group of a group norm into one axis. This gives the Normalize PixelRows::grouped_shape(), and
/// moves the Map that follows it there too, so that it can be an epilogue.
std::optional<Graph> unflatten_groups(const Graph& graph);

/// A tile of a product is one block's, or one cluster's, however long its sums are. Where there are few tiles, parts of
/// the sums become a batch of products, whose results are then added.
std::optional<Graph> spread_sums(const Graph& graph, Choices& choices);

/// A block reduces whole rows, so a few long rows would leave most of the GPU idle. They are reduced in two steps, and
/// a Normalize over them is written as reductions. It leaves the nodes whose outputs are in `spared`.
std::optional<Graph> spread_reductions(const Graph& graph, Choices& choices,
                                       const std::unordered_map<ValueId, PixelRows>& spared);

}  // namespace pn::cuda
