#include <algorithm>

#include "cuda/runtime/packing/recipe.h"

namespace pn::cuda {
namespace {

/// The channel in column `column` of a task's matrix number `matrix`: see Task::channel_of in kernels/chain.cuh.
int64_t channel_in_task(int64_t matrix, int64_t column, int64_t width) {
  return (matrix / (width / 2) * 4 + column / 2) * width + matrix % (width / 2) * 2 + column % 2;
}

/// Writes one share of a stage's weights in the order in which the kernel reads them.
class StagePacker {
 public:
  StagePacker(const ChainPacking::Stage& stage, const Tensor& weights, bool is_matrix, std::span<uint16_t> room)
      : stage_(stage),
        columns_(weights.shape()[1]),
        bits_(weights.as<uint16_t>()),
        is_matrix_(is_matrix),
        room_(room) {}

  void pack(int64_t first_output) {
    for (int64_t block = 0; block < stage_.all_blocks; block += stage_.blocks) {
      for (int64_t slice = 0; slice < stage_.slices; ++slice) {
        for (const ChainPacking::Feed& feed : stage_.feeds) {
          const int64_t steps = feed.steps / stage_.slices;
          for (int64_t i = 0; i < stage_.taps * steps; ++i) {
            pack_step(feed, first_output + block * 16, i / steps, (slice * steps + i % steps) * 16);
          }
        }
      }
    }
  }

 private:
  /// `depth` counts the channels of the feed, or of the blocks that the output's group spans. Zero for padding.
  [[nodiscard]] uint16_t at(int64_t output, const ChainPacking::Feed& feed, int64_t tap, int64_t depth) const {
    if (output >= stage_.outputs) return 0;
    int64_t taps = stage_.taps;
    int64_t input = feed.input_first + depth;
    if (stage_.group_width > 0) {
      input = depth - output % round_up(stage_.group_width, 16) / stage_.group_width * stage_.group_width;
      if (input < 0 || input >= stage_.group_width) return 0;
    } else if (depth >= feed.count) {
      return 0;
    } else if (stage_.folded_taps > 0) {
      taps *= stage_.folded_taps;
      tap = tap * stage_.folded_taps + depth / columns_;
      input = depth % columns_;
    }
    const size_t place = is_matrix_ ? input * columns_ + output : (output * columns_ + input) * taps + tap;
    Reader::require(place < bits_.size());
    return bits_[place];
  }

  void pack_step(const ChainPacking::Feed& feed, int64_t first_output, int64_t tap, int64_t first_depth) {
    const size_t count = stage_.group_width == 1 ? 32 : stage_.blocks * 256;
    Reader::require(count <= room_.size());
    uint16_t* out = std::exchange(room_, room_.subspan(count)).data();
    if (stage_.group_width == 1) {
      for (int64_t i = 0; i < 16; ++i, out += 2) {
        const int64_t channel = channel_in_task(i % 2, i / 2, 4);
        out[channel % 2] = at(first_output + channel, feed, tap, channel);
      }
      return;
    }
    for (int64_t block = 0; block < stage_.blocks; ++block) {
      for (int64_t lane = 0; lane < 32; ++lane) {
        for (int64_t half = 0; half < 2; ++half) {
          const int64_t output = first_output + channel_in_task(block * 2 + half, lane / 4, stage_.width);
          for (const int64_t depth : {0, 1, 8, 9}) *out++ = at(output, feed, tap, first_depth + lane % 4 * 2 + depth);
        }
      }
    }
  }

  const ChainPacking::Stage& stage_;
  int64_t columns_;
  std::span<const uint16_t> bits_;
  bool is_matrix_;
  std::span<uint16_t> room_;
};

bool suits(const ChainPacking::Stage& stage, const Tensor& weights, int64_t bytes) {
  const auto is_between = [](int64_t value, int64_t low, int64_t high) { return value >= low && value <= high; };
  return size_of(weights.type()) == 2 && weights.shape().size() >= 2 && weights.count() > 0 &&
         is_between(stage.blocks, 1, 16) && is_between(stage.slices, 1, 32) && (stage.width == 4 || stage.width == 8) &&
         is_between(stage.all_blocks, 0, bytes / 64) && is_between(stage.bias_at, 0, bytes - stage.all_blocks * 64) &&
         is_between(stage.weights_at, 0, stage.bias_at) && (stage.weights_at | stage.bias_at) % 4 == 0;
}

}  // namespace

Tensor Recipe::pack(const ChainPacking& layout) const {
  constexpr int64_t kMostSharedBytes = 1 << 20;
  const size_t per_stage = layout.are_matrices ? 1 : 2;
  Reader::require(sources.size() == layout.stages.size() * per_stage && layout.shares >= 1 && layout.shares < 65536 &&
                  uint64_t(layout.common_bytes | layout.share_bytes) < kMostSharedBytes);
  Tensor packed(DType::U8, {layout.bytes()});
  for (size_t index = 0; index < layout.stages.size(); ++index) {
    const ChainPacking::Stage& stage = layout.stages[index];
    const Tensor& weights = sources[index * per_stage];
    Reader::require(suits(stage, weights, layout.common_bytes + layout.share_bytes));
    for (int64_t share = 0; share < (stage.shared ? layout.shares : 1); ++share) {
      std::byte* image = packed.data() + share * layout.share_bytes;
      const int64_t first_output = share * stage.all_blocks * 16;
      const std::span room(reinterpret_cast<uint16_t*>(image + stage.weights_at),
                           (stage.bias_at - stage.weights_at) / 2);
      StagePacker(stage, weights, layout.are_matrices, room).pack(first_output);
      if (layout.are_matrices) continue;
      const Tensor& bias = sources[index * per_stage + 1];
      auto* biases = reinterpret_cast<float*>(image + stage.bias_at);
      for (int64_t i = 0; i < std::min(stage.all_blocks * 16, bias.count() - first_output); ++i) {
        biases[i] = static_cast<float>(bias.real(first_output + i));
      }
    }
  }
  return packed;
}

}  // namespace pn::cuda
