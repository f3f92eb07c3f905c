#include "cuda/tactics/chain/weights.h"

namespace pn::cuda::chain {
namespace {

/// Looks up a stage's weights as the kernel numbers them; zero for padding.
class StageWeights {
 public:
  StageWeights(const Graph& graph, const Chain& chain, const Stage& stage)
      : stage_(stage),
        folded_(chain.planes[stage.feeds[0].plane].folded),
        shape_(graph[stage.unit->anchor->inputs[1]].shape),
        bits_(graph[stage.unit->anchor->inputs[1]].constant.value().as<uint16_t>()),
        is_matrix_(chain.channels_innermost) {}

  /// `depth` counts the channels of the feed, or of the blocks that the output's group spans.
  [[nodiscard]] uint16_t at(int64_t output, const Feed& feed, int64_t tap, int64_t depth) const {
    if (output >= stage_.outputs) return 0;
    int64_t taps = stage_.window.taps[0] * stage_.window.taps[1];
    int64_t input = feed.input_first + depth;
    if (stage_.group_width > 0) {
      input = depth - output % (stage_.group_blocks() * 16) / stage_.group_width * stage_.group_width;
      if (input < 0 || input >= stage_.group_width) return 0;
    } else if (depth >= feed.count) {
      return 0;
    } else if (folded_) {
      taps *= folded_->taps[1];
      tap = tap * folded_->taps[1] + depth / shape_[1];
      input = depth % shape_[1];
    }
    return bits_[is_matrix_ ? input * shape_[1] + output : (output * shape_[1] + input) * taps + tap];
  }

 private:
  const Stage& stage_;
  std::optional<Window> folded_;
  const Shape& shape_;
  std::span<const uint16_t> bits_;
  bool is_matrix_;
};

/// The channel in column `column` of a task's matrix number `matrix`: see Task::channel_of in kernels/chain.cuh.
int64_t channel_in_task(int64_t matrix, int64_t column, int64_t width) {
  return (matrix / (width / 2) * 4 + column / 2) * width + matrix % (width / 2) * 2 + column % 2;
}

uint16_t* pack_step(const StageWeights& weights, const Stage& stage, const StageLayout& placed, const Feed& feed,
                    int64_t first_output, int64_t tap, int64_t first_depth, uint16_t* out) {
  if (stage.group_width == 1) {
    for (int64_t i = 0; i < 16; ++i, out += 2) {
      const int64_t channel = channel_in_task(i % 2, i / 2, 4);
      out[channel % 2] = weights.at(first_output + channel, feed, tap, channel);
    }
    return out;
  }
  for (int64_t block = 0; block < placed.blocks; ++block) {
    for (int64_t lane = 0; lane < 32; ++lane) {
      for (int64_t half = 0; half < 2; ++half) {
        const int64_t output = first_output + channel_in_task(block * 2 + half, lane / 4, placed.width());
        for (const int64_t depth : {0, 1, 8, 9})
          *out++ = weights.at(output, feed, tap, first_depth + lane % 4 * 2 + depth);
      }
    }
  }
  return out;
}

void pack_stage(const Graph& graph, const Chain& chain, const Stage& stage, const StageLayout& placed, int64_t share,
                std::byte* image) {
  const StageWeights weights(graph, chain, stage);
  const int64_t first_output = share * placed.all_blocks * 16;
  auto* out = reinterpret_cast<uint16_t*>(image + placed.weights_at);
  for (int64_t block = 0; block < placed.all_blocks; block += placed.blocks) {
    for (int64_t slice = 0; slice < placed.slices; ++slice) {
      for (const Feed& feed : stage.feeds) {
        const int64_t steps = stage.steps(feed) / placed.slices;
        for (int64_t i = 0; i < stage.window.taps[0] * stage.window.taps[1] * steps; ++i) {
          out = pack_step(weights, stage, placed, feed, first_output + block * 16, i / steps,
                          (slice * steps + i % steps) * 16, out);
        }
      }
    }
  }
  if (chain.channels_innermost) return;
  const Tensor& bias = graph[stage.unit->anchor->inputs[2]].constant.value();
  auto* biases = reinterpret_cast<float*>(image + placed.bias_at);
  for (int64_t i = 0; i < placed.all_blocks * 16 && first_output + i < stage.outputs; ++i) {
    biases[i] = static_cast<float>(bias.real(first_output + i));
  }
}

}  // namespace

Tensor pack_weights(const Context& context, const Chain& chain, const Layout& layout) {
  std::vector<Tensor> sources;
  std::string recipe = fmt::format("chain {}", layout.tiling.shares);
  for (size_t index = 0; index < chain.stages.size(); ++index) {
    const Stage& stage = chain.stages[index];
    const StageLayout& placed = layout.stages[index];
    const std::vector<ValueId>& inputs = stage.unit->anchor->inputs;
    for (size_t i = 1; i < inputs.size(); ++i) sources.push_back(context.graph[inputs[i]].constant.value());
    recipe += fmt::format(" {} {} {} {} {}", placed.shared, placed.blocks, placed.slices, stage.group_width,
                          stage.window.taps[1]);
    for (const Feed& feed : stage.feeds) recipe += fmt::format(",{}", feed.count);
  }
  return context.cache.packed(sources, recipe, [&] {
    Tensor packed(DType::U8, {layout.common_bytes + layout.tiling.shares * layout.share_bytes});
    for (size_t index = 0; index < chain.stages.size(); ++index) {
      const StageLayout& placed = layout.stages[index];
      for (int64_t share = 0; share < (placed.shared ? layout.tiling.shares : 1); ++share) {
        pack_stage(context.graph, chain, chain.stages[index], placed, share,
                   packed.data() + share * layout.share_bytes);
      }
    }
    return packed;
  });
}

}  // namespace pn::cuda::chain
