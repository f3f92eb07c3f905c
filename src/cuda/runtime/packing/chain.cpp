#include <algorithm>

#include "cuda/runtime/packing/recipe.h"

namespace pn::cuda {
namespace {

/// The channel in column `column` of a task's matrix number `matrix`: see Task::channel_of in kernels/chain.cuh.
int64_t channel_in_task(int64_t matrix, int64_t column, int64_t width) {
  return (matrix / (width / 2) * 4 + column / 2) * width + matrix % (width / 2) * 2 + column % 2;
}

/// Writes one share of a stage's weights in the order in which the kernel reads them.
template <class T>
class StagePacker {
 public:
  StagePacker(const ChainPacking::Stage& stage, const Tensor& weights, bool is_matrix, std::span<T> room)
      : stage_(stage), columns_(weights.shape()[1]), bits_(weights.as<T>()), is_matrix_(is_matrix), room_(room) {}

  void pack(int64_t first_output) {
    for (int64_t block = 0; block < stage_.all_blocks; block += stage_.blocks) {
      for (int64_t slice = 0; slice < stage_.slices; ++slice) {
        for (const ChainPacking::Feed& feed : stage_.feeds) {
          const int64_t steps = feed.steps / stage_.slices;
          for (int64_t i = 0; i < stage_.taps * steps; ++i) {
            pack_step(feed, first_output + block * 16, i / steps, (slice * steps + i % steps) * kDepth);
          }
        }
      }
    }
  }

 private:
  static constexpr int64_t kDepth = 32 / sizeof(T), kInWord = 4 / sizeof(T);

  /// `depth` counts the channels of the feed, or of the blocks that the output's group spans. Zero for padding.
  [[nodiscard]] T at(int64_t output, const ChainPacking::Feed& feed, int64_t tap, int64_t depth) const {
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
    const size_t count = stage_.group_width == 1 ? 2 * kDepth : stage_.blocks * 16 * kDepth;
    Reader::require(count <= room_.size());
    T* out = std::exchange(room_, room_.subspan(count)).data();
    if (stage_.group_width == 1) {
      for (int64_t i = 0; i < 16; ++i, out += kInWord) {
        const int64_t channel = channel_in_task(i % 2, i / 2, 4);
        out[channel % kInWord] = at(first_output + channel, feed, tap, channel);
      }
      return;
    }
    for (int64_t block = 0; block < stage_.blocks; ++block) {
      for (int64_t lane = 0; lane < 32; ++lane) {
        for (int64_t half = 0; half < 2; ++half) {
          const int64_t output = first_output + channel_in_task(block * 2 + half, lane / 4, stage_.width);
          for (int64_t i = 0; i < 2 * kInWord; ++i) {
            *out++ = at(output, feed, tap, first_depth + (i / kInWord * 4 + lane % 4) * kInWord + i % kInWord);
          }
        }
      }
    }
  }

  const ChainPacking::Stage& stage_;
  int64_t columns_;
  std::span<const T> bits_;
  bool is_matrix_;
  std::span<T> room_;
};

bool suits(const ChainPacking::Stage& stage, const Tensor& weights, int64_t bytes) {
  const auto is_between = [](int64_t value, int64_t low, int64_t high) { return value >= low && value <= high; };
  return size_of(weights.type()) <= 2 && weights.shape().size() >= 2 && weights.count() > 0 &&
         is_between(stage.blocks, 1, 16) && is_between(stage.slices, 1, 32) && (stage.width == 4 || stage.width == 8) &&
         is_between(stage.all_blocks, 0, bytes / 64) &&
         is_between(stage.bias_at, 0, bytes - stage.all_blocks * 128 / size_of(weights.type())) &&
         is_between(stage.weights_at, 0, stage.bias_at) && (stage.weights_at | stage.bias_at) % 4 == 0;
}

}  // namespace

Tensor Recipe::pack(const ChainPacking& layout) const {
  constexpr int64_t kMostSharedBytes = 1 << 20;
  Reader::require(layout.shares >= 1 && layout.shares < 65536 &&
                  uint64_t(layout.common_bytes | layout.share_bytes) < kMostSharedBytes);
  Tensor packed(DType::U8, {layout.bytes()});
  size_t taken = 0;
  const auto next_source = [&] {
    Reader::require(taken < sources.size());
    return sources[taken++];
  };
  for (const ChainPacking::Stage& stage : layout.stages) {
    const Tensor weights = next_source();
    const bool has_scales = size_of(weights.type()) == 1;
    const Tensor table = layout.are_matrices && !has_scales ? Tensor(DType::F32, {0}) : next_source();
    Reader::require(suits(stage, weights, layout.common_bytes + layout.share_bytes));
    for (int64_t share = 0; share < (stage.shared ? layout.shares : 1); ++share) {
      std::byte* image = packed.data() + share * layout.share_bytes;
      const int64_t first_output = share * stage.all_blocks * 16;
      const auto pack_as = [&]<class T>(T* room) {
        const std::span<T> span(room, (stage.bias_at - stage.weights_at) / sizeof(T));
        StagePacker<T>(stage, weights, layout.are_matrices, span).pack(first_output);
      };
      has_scales ? pack_as(reinterpret_cast<uint8_t*>(image + stage.weights_at))
                 : pack_as(reinterpret_cast<uint16_t*>(image + stage.weights_at));
      const int64_t rows = has_scales ? 2 : 1, outputs = table.count() / rows;
      auto* entries = reinterpret_cast<float*>(image + stage.bias_at);
      for (int64_t row = 0; row < rows; ++row, entries += stage.all_blocks * 16) {
        for (int64_t i = 0; i < std::min(stage.all_blocks * 16, outputs - first_output); ++i) {
          entries[i] = static_cast<float>(table.real(row * outputs + first_output + i));
        }
      }
    }
  }
  return packed;
}

}  // namespace pn::cuda
