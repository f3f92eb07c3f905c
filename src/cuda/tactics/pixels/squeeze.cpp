// Squeeze and excitation on kernels/squeeze.cuh.
#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "cuda/lower/rates.h"
#include "cuda/lower/selection.h"
#include "cuda/tactics/pixels/tile.h"

namespace pn::cuda {
namespace {

constexpr size_t kMostSqueezeTiles = 12;

/// A pointwise convolution of one pixel, or a product of one row, for each image.
struct SmallLayer {
  const Unit* unit;
  int64_t inputs, outputs;
  DType type;  // Of its weights in the kernel. FP16 holds 8-bit numbers exactly.

  static std::optional<SmallLayer> after(const Context& context, const Unit& before, const Unit& unit,
                                         const Size& images, int64_t inputs) {
    const Node& node = *unit.anchor;
    const auto* conv = node.as<op::Conv>();
    if ((!conv && !node.as<op::MatMul>()) || !context.feeds_only(before.result, node)) return std::nullopt;
    const Value &weights = context.graph[node.inputs[1]], &result = context.graph[unit.result];
    if (!weights.constant || weights.type == DType::F64 || register_name(result.logical_type()) != "f32")
      return std::nullopt;
    if (weights.rank() < 2 || (weights.quantization && weights.quantization->zero_point != 0)) return std::nullopt;
    const int64_t axis = conv ? 0 : weights.rank() - 1, outputs = weights.shape[axis].number();
    const Sizes& read = context.graph[node.inputs[0]].shape;
    if (weights.count() != inputs * outputs || result.count() != images * outputs ||
        read[conv ? 1 : read.size() - 1] != inputs)
      return std::nullopt;
    if (weights.quantization && weights.quantization->scales.size() > 1 && weights.quantization->axis != axis)
      return std::nullopt;
    if (conv && (!context.graph[node.inputs[2]].constant || context.graph[node.inputs[2]].quantization ||
                 std::ranges::count(conv->window.pad_before, 0) != std::ssize(conv->window.pad_before))) {
      return std::nullopt;
    }
    return SmallLayer{&unit, inputs, outputs, weights.quantization ? DType::F16 : weights.type};
  }

  /// As in the kernel's SmallLayer.
  static int64_t pitch(int64_t own_inputs) { return (ceil_div(own_inputs, 8) | 1) * 8; }
  [[nodiscard]] int64_t bytes(int64_t own_inputs, int64_t own_outputs) const {
    return own_outputs * pitch(own_inputs) * size_of(type) + 8 * round_up(own_outputs, 4);
  }

  /// Appends a block's part. Inputs before `first_counted` are another block's.
  void pack(const Graph& graph, const Part& from, const Part& to, int64_t first_counted, std::string& bytes) const {
    const Node& node = *unit->anchor;
    const Value& weights = graph[node.inputs[1]];
    const Tensor& numbers = weights.constant.value();
    const bool is_convolution = node.as<op::Conv>() != nullptr;
    Tensor rows(type, {to.count, pitch(from.count)}), terms(DType::F32, {2, round_up(to.count, 4)});
    for (int64_t row = 0; row < to.count; ++row) {
      const int64_t output = to.first + row;
      for (int64_t input = std::max(from.first, first_counted); input < from.first + from.count; ++input) {
        rows.set_real(row * pitch(from.count) + input - from.first,
                      numbers.real(is_convolution ? output * inputs + input : input * outputs + output));
      }
      const auto& grid = weights.quantization;
      terms.set_real(row, grid ? grid->scales[output % std::ssize(grid->scales)] : 1);
      terms.set_real(terms.shape()[1] + row, is_convolution ? graph[node.inputs[2]].constant.value().real(output) : 0);
    }
    bytes.append(rows.bytes()).append(terms.bytes());
  }

  /// Its result at the kernel's variables `image` and `channel`.
  [[nodiscard]] Lanes lane(const Graph& graph, const Size& images) const {
    return {unflatten(Index::variable("image", images) * outputs + Index::variable("channel", outputs),
                      graph[unit->result].shape)};
  }
};

struct Squeeze {
  std::span<const Unit> units;  // The pooling, the two layers, and perhaps the Map that gates the image.
  SmallLayer first, second;
  PixelTile tile;

  [[nodiscard]] bool applies() const { return units.size() == 4; }
  [[nodiscard]] int64_t constant_bytes() const {
    return first.bytes(tile.channels, first.outputs) + second.bytes(first.outputs, tile.channels);
  }
  [[nodiscard]] int64_t shared_bytes() const {
    return tile.shared_bytes() + constant_bytes() + 4 * (tile.tiles() + 1) * round_up(first.outputs, 8) + 16;
  }
  [[nodiscard]] std::string name() const {
    return fmt::format("squeeze{}.{}x{}.w{}", units.size(), tile.chunk(), tile.channels, tile.threads() / 32);
  }

  [[nodiscard]] double microseconds(const Context& context) const {
    using namespace rates::squeeze;
    const auto together = static_cast<double>(tile.blocks_together(context.device));
    const double passes = !applies() ? 1 : tile.kept_turns() > 0 ? kPassesIfKept : kPassesToApply;
    const double weights = 2.0 * double(tile.channels * first.outputs);
    const int exchanges = (tile.chunks > 1 ? 1 : 0) + (tile.tiles() > 1 ? 1 : 0);
    return kMicroseconds + exchanges * rates::pixels::kExchangeMicroseconds + passes * tile.pass_microseconds(context) +
           together * weights / kWeightsPerMicrosecond + weights / double(tile.threads()) * kMicrosecondsPerOwnWeight;
  }

  [[nodiscard]] Tensor constants(const Context& context) const {
    const Graph& graph = context.graph;
    std::vector<Tensor> sources;
    Writer recipe;
    for (const SmallLayer& layer : {first, second}) {
      for (const ValueId input : std::span(layer.unit->anchor->inputs).subspan(1)) {
        sources.push_back(graph[input].constant.value());
        recipe(graph[input].quantization);
      }
    }
    return context.cache.packed(sources, fmt::format("squeeze {} {}", tile.channels, sha256(recipe.bytes())), [&] {
      const Part hidden{kNone, 0, first.outputs};
      std::string bytes;
      for (int64_t start = 0; start < first.inputs; start += tile.channels) {
        const Part own{kNone, std::min(start, first.inputs - tile.channels), tile.channels};
        first.pack(graph, own, hidden, start, bytes);
        second.pack(graph, hidden, own, 0, bytes);
      }
      Tensor packed(DType::U8, {std::ssize(bytes)});
      std::memcpy(packed.data(), bytes.data(), bytes.size());
      return packed;
    });
  }

  void write_gating(KernelWriter& writer, Lowering& lowering) const {
    const Unit& map = units.back();
    lowering.allocate_image(map.result);
    writer.function(
        "void finish(int image, int pixel, int vector, const Vec<float, 8>& values, const Vec<float, 8>& gates)");
    std::map<ValueId, Scalars> known{{units[0].anchor->inputs[0], elements_of("values", 8)}};
    for (const ValueId input : map.anchor->inputs) {
      if (lowering.context().units.ready_after(input) == lowering.context().units.ready_after(second.unit->result))
        known[input] = elements_of("gates", 8);
    }
    const Lanes lanes = tile.lanes_in(lowering.graph()[map.result].shape);
    writer.write(map.result, lanes, writer.compute_map(*map.anchor, lanes, known));
    writer.code.close();
  }

  void emit(Lowering& lowering) const {
    const Graph& graph = lowering.graph();
    KernelWriter writer(lowering, "squeeze.cuh", "squeeze");
    tile.write(writer, graph, tile.chunks > 1 ? "Cluster" : "Whole", applies(), shared_bytes());
    writer.constants({{"kHidden", first.outputs}, {"kConstantBytes", constant_bytes()}, {"kApplies", applies()}});
    writer.alias("FirstWeight", first.type);
    writer.alias("SecondWeight", second.type);
    writer.pointer("constants", lowering.add_constant(constants(lowering.context())), DType::U8, Access::Read);
    const auto write_result = [&](std::string_view name, const Unit& unit, const Lanes& lane,
                                  const std::string& value) {
      writer.function(fmt::format("float {}(int image, int channel, float total)", name));
      writer.code.line(
          fmt::format("return {};", writer.as_stored(unit.result, writer.apply_epilogue(unit, lane, {value})[0])));
      writer.code.close();
    };
    write_result("pooled", units[0], tile.reduced_lane(graph), tile.reduced());
    write_result("hidden", *first.unit, first.lane(graph, tile.rows.images), "total");
    const Lanes gate = second.lane(graph, tile.rows.images);
    if (applies()) {
      write_result("gate", *second.unit, gate, "total");
      write_gating(writer, lowering);
    } else {
      const int64_t rank = graph[second.unit->result].rank();
      lowering.allocate(second.unit->result,
                        second.unit->anchor->as<op::Conv>() ? channels_last_order(rank) : dense_order(rank));
      writer.function("void gate(int image, int channel, float total)");
      writer.finish(*second.unit, gate, {"total"});
      writer.code.close();
    }
    writer.launch({.grid = {tile.chunks, tile.tiles(), tile.rows.images},
                   .threads = tile.threads(),
                   .shared_bytes = shared_bytes(),
                   .cluster = {tile.chunks, tile.tiles(), 1},
                   .blocks_per_multiprocessor = tile.in_cluster() ? 2 : 1},
                  name(), units);
  }
};

/// Whether `map` is all that reads the gates, and takes each for all the pixels of its channel of the pooled image.
bool gates_image(const Context& context, const Unit& pooling, const Unit& gates, const Unit& map) {
  const Graph& graph = context.graph;
  const int64_t position = context.units.ready_after(gates.result);
  const Value& result = graph[map.result];
  const auto suits = [&](ValueId input) {
    if (context.units.ready_after(input) < position) return true;
    if (graph[input].shape != graph[pooling.result].shape) return false;
    while (context.units.lazy(input) && context.units.lazy(input)->as<op::Reshape>())
      input = context.units.lazy(input)->inputs[0];
    return input == gates.result;
  };
  return map.anchor->as<op::Map>() && result.shape == graph[pooling.anchor->inputs[0]].shape &&
         register_name(result.logical_type()) == "f32" && context.units.last_reader(gates.result) == position + 1 &&
         std::ranges::all_of(map.anchor->inputs, suits);
}

void offer_squeeze_tiles(const Context& context, Squeeze squeeze, std::vector<Candidate>& candidates) {
  const PixelRows rows = squeeze.tile.rows;
  const int64_t pixels = std::max<int64_t>(rows.pixels.typical(), 1);
  // Few GPCs can hold a cluster of more than eight blocks at once.
  const int64_t most_blocks = !has_clusters(context) ? 1 : rows.images.typical() <= 4 ? 16 : 8;
  std::vector<Candidate> offers;
  for (int64_t tiles = 1; tiles <= most_blocks; ++tiles) {
    const int64_t channels = round_up(ceil_div(rows.channels, tiles), 8);
    if (channels > 512 * 8) continue;
    for (const int64_t chunks : {1, 2, 3, 4, 6, 7, 8, 16}) {
      if (chunks * tiles > most_blocks) break;
      for (const int64_t threads : {128, 256}) {
        const int64_t used = ceil_div(pixels, ceil_div(pixels, chunks));
        squeeze.tile = {&squeeze.units[0], rows, channels, used, used * ceil_div(rows.channels, channels), threads};
        if (squeeze.shared_bytes() > context.device.shared_bytes_per_block ||
            std::ranges::count(offers, squeeze.name(), &Candidate::name) > 0)
          continue;
        offers.push_back({squeeze.name(), squeeze.microseconds(context),
                          [squeeze](Lowering& lowering) { squeeze.emit(lowering); }, std::ssize(squeeze.units)});
      }
    }
  }
  offer_best(context, squeeze.units[0], std::move(offers), kMostSqueezeTiles, candidates);
}

const RegisterTactic kSqueeze([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const std::span<const Unit> units = std::span(context.units.all()).subspan(position);
  const auto found = context.pixel_rows.find(units[0].anchor->outputs[0]);
  if (units.size() < 3 || !units[0].anchor->as<op::Reduce>() || found == context.pixel_rows.end()) return;
  const PixelRows& rows = found->second;
  const auto first = SmallLayer::after(context, units[0], units[1], rows.images, rows.channels);
  const auto second =
      first ? SmallLayer::after(context, units[1], units[2], rows.images, first->outputs) : std::nullopt;
  if (!first || !second || second->outputs != rows.channels || rows.vector() != 8) return;
  offer_squeeze_tiles(context, {units.first(3), *first, *second, {units.data(), rows}}, candidates);
  if (units.size() > 3 && gates_image(context, units[0], units[2], units[3]))
    offer_squeeze_tiles(context, {units.first(4), *first, *second, {units.data(), rows}}, candidates);
});

}  // namespace
}  // namespace pn::cuda
