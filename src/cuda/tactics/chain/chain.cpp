#include "cuda/tactics/chain/chain.h"

#include <algorithm>

#include "cuda/tactics/product/product.h"

namespace pn::cuda::chain {
namespace {

constexpr int64_t kLongestChain = 9;
constexpr size_t kMostFeeds = 8;

Pair last_two(const Shape& values, size_t skip, int64_t missing) {
  return {values.size() - skip > 1 ? values[values.size() - 2] : missing, values.back()};
}

/// Adds units one at a time, for as long as they fit the kernel.
class ChainBuilder {
 public:
  ChainBuilder(const Context& context, int64_t start) : context_(context), graph_(context.graph), start_(start) {}

  bool add(const Unit& unit) {
    std::optional<Stage> stage = stage_of(unit);
    if (!stage) return false;
    const ValueId input = unit.anchor->inputs[0];
    if (!graph_[input].shape[channel_axis(input)].is_number()) return false;
    std::vector<Part> parts = context_.parts(input, channel_axis(input));
    const int64_t channels = graph_[input].shape[channel_axis(input)].number();
    const auto is_off_grid = [&](const Part& part) {
      return stage->is_quantized() &&
             (graph_[part.value].type != stage->type || graph_[part.value].quantization != graph_[input].quantization);
    };
    if (parts.size() > (stage->group_width > 0 ? 1 : kMostFeeds) || std::ranges::any_of(parts, is_off_grid))
      parts = {{input, 0, channels}};
    const int64_t row_channels = channels * stage->window.taps[1];
    if (channels < 8 && row_channels > channels && row_channels <= 64 && stage->group_width == 0 && is_outside(input)) {
      fold_input(*stage, input, row_channels);
      parts.clear();
    }
    int64_t input_first = 0;
    for (const Part& part : parts) {
      std::optional<Feed> feed = feed_of(part, stage->type);
      // What lies beyond the feed meets zeros, but in FP8 it may be NaN.
      if (!feed || (stage->type == DType::F8E4M3 && part.count % 32 != 0)) return false;
      feed->input_first = std::exchange(input_first, input_first + part.count);
      stage->feeds.push_back(*feed);
    }
    if (unit.epilogue != nullptr && !add_operands(*stage)) return false;
    stage->plane = std::ssize(chain_.planes);
    chain_.planes.push_back(
        {{unit.result, 0, stage->outputs}, size_of_image(unit.result), stage->outputs, std::ssize(chain_.stages)});
    chain_.planes.back().type = graph_[unit.result].type;
    chain_.stages.push_back(*std::move(stage));
    return true;
  }

  /// Nothing if a stage so far feeds no later one.
  [[nodiscard]] std::optional<Chain> finished() const {
    std::vector<bool> read(chain_.planes.size());
    for (const Stage& stage : chain_.stages) {
      for (const Feed& feed : stage.feeds) read[feed.plane] = true;
      for (const Feed& feed : stage.operands) read[feed.plane] = true;
    }
    read[chain_.stages.back().plane] = true;
    if (std::ranges::count(read, false) > 0) return std::nullopt;
    Chain chain = chain_;
    for (Stage& stage : chain.stages) {
      stage.stored = context_.units.last_reader(stage.unit->result) >= start_ + std::ssize(chain.stages);
    }
    chain.stages.back().stored = true;
    if (chain.flat) {
      for (Plane& plane : chain.planes) plane.sides = {1, chain.images * plane.sides[0] * plane.sides[1]};
      chain.images = 1;
    }
    return chain;
  }

 private:
  [[nodiscard]] int64_t channel_axis(ValueId value) const {
    return chain_.channels_innermost ? graph_[value].rank() - 1 : 1;
  }
  [[nodiscard]] bool is_outside(ValueId value) const { return context_.units.ready_after(value) < start_; }
  /// Whether a plane can hold it as it is stored.
  [[nodiscard]] bool fits_plane(ValueId id) const {
    const Value& value = graph_[id];
    if (!value.quantization) return value.type == DType::F16 || value.type == DType::BF16;
    return value.quantization->scales.size() == 1 && size_of(value.type) == 1 && value.type != DType::F8E5M2;
  }

  [[nodiscard]] std::array<Size, 2> size_of_image(ValueId value) const {
    const Sizes& shape = graph_[value].shape;
    if (chain_.channels_innermost) return {1, Sizes(shape.begin(), shape.end() - 1).count()};
    return {shape.size() > 3 ? shape[2] : 1, shape.back()};
  }

  [[nodiscard]] int64_t sources_of(ValueId value) const {
    const Node* lazy = context_.units.lazy(value);
    int64_t most = 1;
    int64_t all = 0;
    for (const ValueId input : lazy ? lazy->inputs : std::vector<ValueId>{}) {
      const int64_t sources = sources_of(input);
      most = std::max(most, sources);
      all += sources;
    }
    return lazy && lazy->as<op::Concat>() ? all : most;
  }

  std::optional<Stage> stage_of(const Unit& unit) {
    const Node& node = *unit.anchor;
    const auto* conv = node.as<op::Conv>();
    if (conv == nullptr && !node.as<op::MatMul>()) return std::nullopt;
    const Value& input = graph_[node.inputs[0]];
    const Value& weights = graph_[node.inputs[1]];
    if (!weights.constant || input.count() == 0) return std::nullopt;
    const DType type = multiplied_type(context_, input, weights, conv ? 0 : 1).value_or(DType::F32);
    if (type == DType::F8E4M3 && !context_.device.multiplies_fp8) return std::nullopt;
    if (type == DType::F32 || (size_of(type) == 1 && conv && graph_[node.inputs[2]].quantization)) return std::nullopt;
    if (conv ? input.rank() > 4 || !graph_[node.inputs[2]].constant : weights.rank() != 2) return std::nullopt;
    if (chain_.stages.empty()) chain_ = {conv == nullptr, true, conv ? input.shape[0] : 1};
    if (chain_.channels_innermost != (conv == nullptr)) return std::nullopt;

    const Shape& filter = weights.constant->shape();
    Stage stage{.unit = &unit, .type = type, .outputs = filter[conv ? 0 : 1]};
    stage.work =
        instructions_of(unit.epilogue) + (stage.is_quantized() ? 1 : 0) + (graph_[unit.result].quantization ? 1 : 0);
    if (conv == nullptr) return stage;
    if (conv->groups > 1) {
      stage.group_width = filter[1];
      const bool fits_blocks = 16 % stage.group_width == 0 || (stage.group_width % 16 == 0 && !stage.is_quantized());
      if (stage.outputs != input.shape[1] || !fits_blocks) return std::nullopt;
    }
    const op::Window& window = conv->window;
    stage.window = {last_two(filter, 2, 1), last_two(window.strides, 0, 1), last_two(window.dilations, 0, 1),
                    last_two(window.pad_before, 0, 0)};
    const bool pointwise = stage.window.taps == Pair{1, 1} && stage.window.strides == Pair{1, 1} &&
                           stage.window.pads == Pair{0, 0} &&
                           size_of_image(node.inputs[0]) == size_of_image(unit.result);
    if (!pointwise) chain_.flat = false;
    return stage;
  }

  void fold_input(Stage& stage, ValueId input, int64_t row_channels) {
    const std::array size{size_of_image(input)[0], size_of_image(stage.unit->result)[1]};
    stage.feeds.push_back({std::ssize(chain_.planes), 0, row_channels});
    chain_.planes.push_back(
        {{input, 0, graph_[input].shape[1].number()}, size, row_channels, -1, false, 1, stage.window, stage.type});
    stage.window.taps[1] = stage.window.strides[1] = 1;
    stage.window.pads[1] = 0;
  }

  std::optional<Feed> feed_of(const Part& part, DType type) {
    const int64_t size = size_of(type);
    for (int64_t index = 0; index < std::ssize(chain_.planes); ++index) {
      const Plane& plane = chain_.planes[index];
      const int64_t first = part.first - plane.part.first;
      if (plane.part.value != part.value || plane.type != type || plane.folded || first < 0 || first * size % 16 != 0)
        continue;
      if (first + part.count <= plane.channels && first + round_up(part.count, 16) <= round_up(plane.channels, 16)) {
        return Feed{index, first, part.count};
      }
    }
    if (!is_outside(part.value)) return std::nullopt;
    const Node* lazy = context_.units.lazy(part.value);
    const bool copied =
        graph_[part.value].type == type && (lazy == nullptr || is_view(lazy->op) || lazy->as<op::Upsample>());
    chain_.planes.push_back(
        {part, size_of_image(part.value), part.count, -1, copied, sources_of(part.value), {}, type});
    return Feed{std::ssize(chain_.planes) - 1, 0, part.count};
  }

  bool add_operands(Stage& stage) {
    const Unit& unit = *stage.unit;
    for (const ValueId operand : unit.epilogue->inputs) {
      if (operand == unit.anchor->outputs[0]) continue;
      std::optional<Feed> feed;
      if (graph_[operand].shape == graph_[unit.result].shape && fits_plane(operand) && !graph_[operand].constant) {
        const std::vector<Part> parts = context_.parts(operand, channel_axis(operand));
        if (parts.size() == 1 && fits_plane(parts[0].value)) feed = feed_of(parts[0], graph_[parts[0].value].type);
      }
      if (!feed && !is_outside(operand)) return false;
      if (!feed) continue;
      stage.operands.push_back(*feed);
      stage.operand_values.push_back(operand);
    }
    return true;
  }

  const Context& context_;
  const Graph& graph_;
  int64_t start_;
  Chain chain_;
};

}  // namespace

int64_t Stage::all_steps() const {
  int64_t per_tap = 0;
  for (const Feed& feed : feeds) per_tap += steps(feed);
  return per_tap * window.taps[0] * window.taps[1];
}

std::vector<Chain> chains_from(const Context& context, int64_t position) {
  const std::vector<Unit>& units = context.units.all();
  std::vector<Chain> chains;
  ChainBuilder builder(context, position);
  for (int64_t next = position;
       next < std::min(position + kLongestChain, std::ssize(units)) && builder.add(units[next]); ++next) {
    if (auto chain = builder.finished()) chains.push_back(*std::move(chain));
  }
  return chains;
}

}  // namespace pn::cuda::chain
