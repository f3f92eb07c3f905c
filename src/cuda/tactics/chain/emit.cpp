#include "cuda/tactics/chain/emit.h"

#include "base/hash.h"
#include "cuda/lower/kernel_writer.h"

namespace pn::cuda::chain {
namespace {

std::string constants_text(std::initializer_list<std::pair<const char*, int64_t>> constants) {
  Scalars parts;
  for (const auto& [name, value] : constants) parts.push_back(fmt::format("{} = {}", name, value));
  return fmt::format("static constexpr int {};", joined(parts));
}

/// For an 8-bit layer: its biases, less what the input's zero point adds to its sums, and then its scales.
Tensor biases_and_scales(const Context& context, const Node& node) {
  const Graph& graph = context.graph;
  const Quantization &input = graph[node.inputs[0]].quantization.value(),
                     &grid = graph[node.inputs[1]].quantization.value();
  const bool is_matrix = node.as<op::MatMul>() != nullptr;
  std::vector<Tensor> sources;
  for (const ValueId id : std::span(node.inputs).subspan(1)) sources.push_back(graph[id].constant.value());
  Writer recipe;
  recipe(input, grid);
  return context.cache.packed(sources, "chain scales " + sha256(recipe.bytes()), [&] {
    const Tensor& weights = sources[0];
    const int64_t outputs = weights.shape()[is_matrix ? 1 : 0], depth = weights.count() / outputs;
    Tensor table(DType::F32, {2, outputs});
    for (int64_t channel = 0; channel < outputs; ++channel) {
      const double scale = double{input.scales[0]} * grid.scales[channel % std::ssize(grid.scales)];
      double sum = 0;
      for (int64_t i = 0; i < depth && input.zero_point != 0; ++i)
        sum += weights.real(is_matrix ? i * outputs + channel : channel * depth + i);
      table.set_real(channel, (is_matrix ? 0 : sources[1].real(channel)) - scale * input.zero_point * sum);
      table.set_real(outputs + channel, scale);
    }
    return table;
  });
}

Recipe recipe_for(const Context& context, const Chain& chain, const Layout& layout) {
  const Graph& graph = context.graph;
  std::vector<Tensor> sources;
  ChainPacking packing{chain.channels_innermost, layout.tiling.shares, layout.common_bytes, layout.share_bytes};
  for (size_t index = 0; index < chain.stages.size(); ++index) {
    const Stage& stage = chain.stages[index];
    const StageLayout& placed = layout.stages[index];
    const std::vector<ValueId>& inputs = stage.unit->anchor->inputs;
    sources.push_back(graph[inputs[1]].constant.value());
    if (stage.is_quantized()) {
      sources.push_back(biases_and_scales(context, *stage.unit->anchor));
    } else if (inputs.size() > 2) {
      sources.push_back(graph[inputs[2]].constant.value());
    }
    std::vector<ChainPacking::Feed> feeds;
    feeds.reserve(stage.feeds.size());
    for (const Feed& feed : stage.feeds) feeds.push_back({feed.input_first, feed.count, stage.steps(feed)});
    const std::optional<Window>& folded = chain.planes[stage.feeds[0].plane].folded;
    packing.stages.push_back({stage.outputs, stage.group_width, stage.window.taps[0] * stage.window.taps[1],
                              folded ? folded->taps[1] : 0, std::move(feeds), placed.shared, placed.all_blocks,
                              placed.blocks, placed.slices, placed.width(), placed.weights_at, placed.bias_at});
  }
  return {std::move(sources), std::move(packing)};
}

class ChainWriter {
 public:
  ChainWriter(Lowering& lowering, const Chain& chain, const Layout& layout)
      : lowering_(lowering),
        graph_(lowering.graph()),
        chain_(chain),
        layout_(layout),
        tiles_(tiles_in_image(chain, layout)),
        writer_(lowering, "chain.cuh", "chain") {}

  void launch(std::string name) {
    const Tiling& tiling = layout_.tiling;
    const int64_t grid = blocks_for(chain_, layout_, lowering_.context().device, lowering_.context().sizes);
    writer_.pointer("weights", lowering_.add_packed(recipe_for(lowering_.context(), chain_, layout_)), DType::U8,
                    Access::Read);
    writer_.code.line(constants_text({{"kCommonBytes", layout_.common_bytes},
                                      {"kShareBytes", layout_.share_bytes},
                                      {"kShares", tiling.shares},
                                      {"kClustered", tiling.clustered},
                                      {"kGrid", grid}}));
    write_tiles();
    Scalars copied, computed, stages;
    for (size_t index = 0; index < chain_.planes.size(); ++index) {
      const bool is_input = chain_.planes[index].producer < 0;
      const auto source = is_input ? source_of(index) : std::nullopt;
      write_plane(index);
      if (!is_input) continue;
      (source ? copied : computed).push_back(fmt::format("P{}", index));
      write_loader(index, source);
    }
    for (size_t index = 0; index < chain_.stages.size(); ++index) {
      stages.push_back(fmt::format("S{}", index));
      write_stage(index);
      write_epilogue(index);
    }
    writer_.code.line(fmt::format("using Copied = List<{}>;", joined(copied)));
    writer_.code.line(fmt::format("using Computed = List<{}>;", joined(computed)));
    writer_.code.line(fmt::format("using Stages = List<{}>;", joined(stages)));
    writer_.launch({.grid = {grid, tiling.shares, 1},
                    .threads = tiling.warps * 32,
                    .shared_bytes = layout_.shared_memory,
                    .cluster = {1, tiling.clustered ? tiling.shares : 1, 1},
                    .blocks_per_multiprocessor = layout_.resident},
                   std::move(name), {chain_.stages.front().unit, chain_.stages.size()});
  }

 private:
  void write_tiles() {
    const Sizes tiles{chain_.images, tiles_[0], tiles_[1]};
    writer_.extent("tiles", tiles.count());
    const Coords place = unflatten(Index::variable("number", tiles.count()), tiles);
    writer_.function("Tile tile(int number)");
    writer_.code.line(fmt::format("return {{{}, {}, {}}};", place[0].text(), place[1].text(), place[2].text()));
    writer_.code.close();
  }

  [[nodiscard]] int64_t channel_axis(const Plane& plane) const {
    return chain_.channels_innermost ? graph_[plane.part.value].rank() - 1 : 1;
  }

  /// `count` channels of the plane's value at the kernel's variables `image`, `y` and `x`.
  [[nodiscard]] Lanes lanes_of(const Plane& plane, const Index& channel, int64_t count) const {
    Sizes shape = graph_[plane.part.value].shape;
    shape[channel_axis(plane)] = 1;
    const Index x = Index::variable("x", plane.sides[1]);
    Coords coords = chain_.flat ? unflatten(x, shape) : Coords{Index::variable("image", chain_.images), 0, x};
    if (!chain_.flat && shape.size() == 4) coords.insert(coords.begin() + 2, Index::variable("y", plane.sides[0]));
    coords[channel_axis(plane)] = channel;
    return lanes_along(coords, channel_axis(plane), count);
  }

  /// The value's channel at the start of this block's part of the plane.
  [[nodiscard]] Index first_channel(size_t index) const {
    const PlaneLayout& placed = layout_.planes[index];
    const Index share = Index::variable("int(blockIdx.y)", placed.windowed ? layout_.tiling.shares : 1);
    return share * placed.channels + chain_.planes[index].part.first;
  }

  std::optional<std::string> source_of(size_t index) {
    const Plane& plane = chain_.planes[index];
    if (plane.folded || graph_[plane.part.value].type != plane.type) return std::nullopt;
    const int64_t channels = layout_.planes[index].channels, in_chunk = 16 / size_of(plane.type);
    const Index channel = first_channel(index) + Index::variable("chunk", ceil_div(channels, in_chunk)) * in_chunk;
    return writer_.address(plane.part.value, lanes_of(plane, channel, std::min(channels, in_chunk)));
  }

  void write_plane(size_t index) {
    const Plane& plane = chain_.planes[index];
    const PlaneLayout& placed = layout_.planes[index];
    const auto overhangs = [&](size_t axis) {
      return placed.origin[axis] < 0 ||
             !surely_at_most((tiles_[axis] - 1) * placed.step[axis] + placed.origin[axis] + placed.extent[axis],
                             plane.sides[axis]);
    };
    const ValueId value = plane.part.value;
    const bool pixels_first =
        plane.producer < 0 && innermost_axis(lowering_.memory_order(value), graph_[value].shape) != channel_axis(plane);
    writer_.code.open(fmt::format("struct P{}", index));
    writer_.alias("Element", plane.type);
    writer_.code.line(constants_text({{"kRows", placed.extent[0]},
                                      {"kColumns", placed.extent[1]},
                                      {"kStepY", placed.step[0]},
                                      {"kStepX", placed.step[1]}}));
    writer_.code.line(constants_text({{"kTop", placed.origin[0]}, {"kLeft", placed.origin[1]}}));
    writer_.code.line(
        constants_text({{"kOverhangsY", overhangs(0)}, {"kOverhangsX", overhangs(1)}, {"kWindowed", placed.windowed}}));
    writer_.code.line(constants_text({{"kAt", placed.at},
                                      {"kRowPitch", placed.row_pitch},
                                      {"kPixelBytes", placed.pixel_bytes},
                                      {"kPaired", placed.paired}}));
    writer_.code.line(constants_text(
        {{"kChannels", placed.channels}, {"kItemChannels", item_channels(index)}, {"kPixelsFirst", pixels_first}}));
    writer_.code.close(";");
    writer_.function(fmt::format("Rounding rounding(P{})", index));
    writer_.code.line(fmt::format("return {};", writer_.rounding_of(value, plane.type)));
    writer_.code.close();
    writer_.function(fmt::format("Sides sides(P{})", index));
    writer_.code.line(fmt::format("return {{{}, {}}};", code_of(plane.sides[0]), code_of(plane.sides[1])));
    writer_.code.close();
  }

  [[nodiscard]] int64_t item_channels(size_t index) const {
    const Plane& plane = chain_.planes[index];
    return (plane.folded ? layout_.planes[index].pixel_bytes : 16) / size_of(plane.type);
  }

  void assign_results(const Scalars& values) {
    for (size_t i = 0; i < values.size(); ++i) writer_.code.line(fmt::format("result.at[{}] = {};", i, values[i]));
  }

  void write_loader(size_t index, const std::optional<std::string>& source) {
    const Plane& plane = chain_.planes[index];
    const std::string parameters = fmt::format("(P{}, int image, int y, int x, int chunk)", index);
    if (source) {
      writer_.function("const void* source" + parameters);
      writer_.code.line(fmt::format("return {};", *source));
      return writer_.code.close();
    }
    writer_.function(fmt::format("auto compute{}", parameters));
    writer_.code.line(fmt::format("Vec<float, {}> result{{}};", item_channels(index)));
    if (const auto& window = plane.folded) {
      Lanes lanes;
      for (int64_t tap = 0; tap < window->taps[1]; ++tap) {
        for (Coords& coords : lanes_of(plane, 0, plane.part.count)) {
          coords.back() = coords.back() * window->strides[1] + (tap * window->dilations[1] - window->pads[1]);
          lanes.push_back(std::move(coords));
        }
      }
      assign_results(writer_.read_padded(plane.part.value, lanes, "0"));
    } else {
      const PlaneLayout& placed = layout_.planes[index];
      writer_.within(
          Index::variable("chunk", placed.pixel_bytes / 16) * item_channels(index), item_channels(index),
          placed.channels, [&](const Index& first, int64_t count) {
            assign_results(writer_.read(plane.part.value, lanes_of(plane, first_channel(index) + first, count)));
          });
    }
    writer_.code.line("return result;");
    writer_.code.close();
  }

  /// Where the window of the stage's first pixel starts in a plane that it reads.
  [[nodiscard]] Pair corner(const Stage& stage, const Feed& feed, const Window& window) const {
    Pair corner{};
    for (size_t axis = 0; axis < 2; ++axis) {
      corner[axis] = layout_.planes[stage.plane].origin[axis] * window.strides[axis] - window.pads[axis] -
                     layout_.planes[feed.plane].origin[axis];
    }
    return corner;
  }

  void write_stage(size_t index) {
    const Stage& stage = chain_.stages[index];
    const StageLayout& placed = layout_.stages[index];
    const Window& window = stage.window;
    Scalars feeds;
    for (const Feed& feed : stage.feeds) {
      const Pair at = corner(stage, feed, window);
      feeds.push_back(
          fmt::format("Feed<P{}, {}, {}, {}, {}>", feed.plane, at[0], at[1], feed.first, stage.steps(feed)));
    }
    Code& code = writer_.code;
    code.open(fmt::format("struct S{}", index));
    code.line(fmt::format("using Plane = P{};", stage.plane));
    writer_.alias("Element", stage.type);
    code.line(fmt::format("using Feeds = List<{}>;", joined(feeds)));
    code.line(constants_text({{"kTapsY", window.taps[0]},
                              {"kTapsX", window.taps[1]},
                              {"kStrideY", window.strides[0]},
                              {"kStrideX", window.strides[1]}}));
    code.line(constants_text(
        {{"kDilationY", window.dilations[0]}, {"kDilationX", window.dilations[1]}, {"kAllSteps", stage.all_steps()}}));
    code.line(constants_text(
        {{"kGroupBlocks", stage.group_blocks()}, {"kDiagonal", stage.group_width == 1}, {"kShared", placed.shared}}));
    code.line(constants_text({{"kAllBlocks", placed.all_blocks},
                              {"kRowTiles", placed.row_tiles},
                              {"kBlocks", placed.blocks},
                              {"kSlices", placed.slices}}));
    code.line(constants_text(
        {{"kWeightsAt", placed.weights_at}, {"kBiasAt", placed.bias_at}, {"kPartialsAt", placed.partials_at}}));
    code.line(constants_text({{"kKept", index + 1 < chain_.stages.size()},
                              {"kStored", stage.stored},
                              {"kBarrierAt", layout_.barriers_at + 8 * index}}));
    code.close(";");
  }

  void write_epilogue(size_t index) {
    const Stage& stage = chain_.stages[index];
    const StageLayout& placed = layout_.stages[index];
    const Plane& plane = chain_.planes[stage.plane];
    const int64_t width = placed.width();
    const int64_t all_channels = placed.all_blocks * 16 * (placed.shared ? layout_.tiling.shares : 1);
    const Index channel = Index::variable("vector", all_channels / width) * width;
    const std::string place = fmt::format("S{}, int image, int y, int x, int vector", index);
    const std::string result_type =
        fmt::format("Vec<{}, {}>", register_name(graph_[plane.part.value].logical_type()), width);

    writer_.function(
        fmt::format("auto finish({}, int row, int column, int local, const Vec<float, {}>& sums)", place, width));
    writer_.code.line(result_type + " result{};");
    writer_.within(channel, width, stage.outputs, [&](const Index& first, int64_t count) {
      std::map<ValueId, Scalars> known;
      for (size_t i = 0; i < stage.operands.size(); ++i) {
        const Feed& feed = stage.operands[i];
        const Pair at = corner(stage, feed, {});
        const std::string from = layout_.planes[feed.plane].windowed ? "local" : (first + feed.first).text();
        const std::string load = fmt::format("::load<{}>(element_in<P{}>(row + {}, column + {}, {}))", width,
                                             feed.plane, at[0], at[1], from);
        Scalars& values = known[stage.operand_values[i]] = elements_of(writer_.code.let("auto", load), count);
        const auto& grid = graph_[chain_.planes[feed.plane].part.value].quantization;
        for (size_t lane = 0; grid && lane < values.size(); ++lane)
          values[lane] = writer_.dequantized(values[lane], *grid);
      }
      assign_results(
          writer_.apply_epilogue(*stage.unit, lanes_of(plane, first, count), elements_of("sums", count), known));
    });
    writer_.code.line("return result;");
    writer_.code.close();
    if (!stage.stored) return;

    const ValueId result = plane.part.value;
    chain_.channels_innermost ? lowering_.allocate(result, dense_order(graph_[result].rank()))
                              : lowering_.allocate_image(result);
    writer_.function(fmt::format("void store({}, const {}& values)", place, result_type));
    writer_.within(channel, width, stage.outputs, [&](const Index& first, int64_t count) {
      writer_.write(result, lanes_of(plane, first, count), elements_of("values", count));
    });
    writer_.code.close();
  }

  Lowering& lowering_;
  const Graph& graph_;
  const Chain& chain_;
  const Layout& layout_;
  std::array<Size, 2> tiles_;
  KernelWriter writer_;
};

}  // namespace

void emit(Lowering& lowering, const Chain& chain, const Layout& layout, std::string name) {
  ChainWriter(lowering, chain, layout).launch(std::move(name));
}

}  // namespace pn::cuda::chain
