// A run of units as kernels/chain.cuh sees it, whatever the tile: stages, and the planes that join them.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda::chain {

/// {y, x}
using Pair = std::array<int64_t, 2>;

struct Window {
  Pair taps{1, 1}, strides{1, 1}, dilations{1, 1}, pads{0, 0};
  PN_FIELDS(taps, strides, dilations, pads)
};

struct Plane {
  Part part;
  std::array<Size, 2> sides{1, 1};
  int64_t channels = 0;
  int64_t producer = -1;  // A stage; -1 for an input of the chain.
  bool copied = true;     // A guess for estimates: false if generated code must fill it.
  int64_t sources = 1;    // The parts of concatenations that such code must choose among.
  /// For an image of few channels: each pixel holds one row of this window, so that the products are not mostly
  /// padding.
  std::optional<Window> folded;
  DType type = DType::F16;  // In shared memory. With 8 bits, on the value's own grid.
  PN_FIELDS(sides, channels, producer, copied, sources, type)
};

/// `count` channels of a plane from `first` on, which are the stage's input channels from `input_first` on.
struct Feed {
  int64_t plane = 0, first = 0, count = 0, input_first = 0;
  PN_FIELDS(plane, first, count, input_first)
};

struct Stage {
  const Unit* unit = nullptr;
  DType type = DType::F16;  // Of its feeds.
  Window window;
  int64_t outputs = 0;
  int64_t group_width = 0;  // Channels in a group; 0 if there is one group.
  std::vector<Feed> feeds;
  std::vector<Feed> operands;  // Inputs of the epilogue that planes hold.
  std::vector<ValueId> operand_values;
  int64_t plane = 0;
  bool stored = false;  // Whether anything after the chain reads it.
  int64_t work = 0;     // The epilogue's instructions for one element.
  PN_FIELDS(type, window, outputs, group_width, feeds, operands, plane, stored, work)

  /// Blocks of 16 channels that a group spans; 0 if there is one group.
  [[nodiscard]] int64_t group_blocks() const { return ceil_div(group_width, 16); }
  [[nodiscard]] bool is_quantized() const { return size_of(type) == 1; }
  /// Products of 32 bytes' depth for each tap of a feed.
  [[nodiscard]] int64_t steps(const Feed& feed) const {
    return group_width > 0 ? group_blocks() : ceil_div(feed.count * size_of(type), 32);
  }
  [[nodiscard]] int64_t all_steps() const;
};

struct Chain {
  bool channels_innermost = false;  // As in a MatMul. Otherwise they are axis 1.
  bool flat = true;                 // No stage has a window, so all pixels count as one row.
  Size images = 1;
  std::vector<Plane> planes;
  std::vector<Stage> stages;
  PN_FIELDS(flat, images, planes, stages)
};

/// The chains that start with the unit at `position`, shortest first. Every stage but the last feeds a later one.
std::vector<Chain> chains_from(const Context& context, int64_t position);

}  // namespace pn::cuda::chain
