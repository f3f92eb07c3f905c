// Global poolings, and instance and group norms, on kernels/pixels.cuh.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/lower/selection.h"
#include "cuda/tactics/pixels/tile.h"
#include "cuda/tactics/rows.h"

namespace pn::cuda {
namespace {

constexpr size_t kMostPixelTiles = 8;  // With clusters, and again without.
constexpr int64_t kMostChunks = 256;

std::string pixels_name(const PixelTile& tile) {
  return fmt::format("pixels.{}x{}{}", tile.chunk(), tile.channels, tile.in_cluster() ? "c" : "");
}

double estimate(const Context& context, const PixelTile& tile) {
  using namespace rates::pixels;
  const auto together = static_cast<double>(tile.blocks_together(context.device));
  const double pass = tile.pass_microseconds(context);
  const int64_t partials = tile.chunks > 1 ? tile.chunks * tile.channels / tile.rows.group : 0;
  const double joining =
      double(partials) * (tile.normalizes() ? together * kMicrosecondsPerPartialMoment : kMicrosecondsPerPartialSum);
  const bool has_two_kernels = tile.chunks > 1 && !tile.in_cluster();
  const double passes = !has_two_kernels && tile.kept_turns() > 0 ? kPassesIfKept : kPassesToNormalize;
  return (has_two_kernels ? kTwoKernelsMicroseconds : kOneKernelMicroseconds) +
         (tile.in_cluster() ? kExchangeMicroseconds : 0) +
         (tile.normalizes() ? kNormalizeMicroseconds + passes * pass * (tile.in_cluster() ? kPassesInCluster : 1)
                            : pass) +
         joining;
}

void write_normalized(KernelWriter& writer, const Context& context, const PixelTile& tile) {
  const Node& node = *tile.unit->anchor;
  const Lanes lanes = tile.lanes_in(context.graph[node.inputs[0]].shape);
  writer.getter("float epsilon", literal(node.as<op::Normalize>()->epsilon, DType::F32));
  const auto is_same_for_all_pixels = [&](ValueId input) {
    const Sizes& shape = context.graph[input].shape;
    const int64_t pixel_axes = std::min(std::ssize(lanes[0]) - tile.rows.first_pixel_axis, std::ssize(shape));
    return Sizes(shape.end() - pixel_axes, shape.end()).count() == 1;
  };
  write_row_finish(writer, context, {{tile.unit, 1}}, lanes, is_same_for_all_pixels, "int image, int vector",
                   "int image, int pixel, int vector");
}

void launch_phase(Lowering& lowering, const PixelTile& tile, std::string_view phase, BufferId partials) {
  const bool reads_pixels = tile.normalizes() || phase != "Join";
  KernelWriter writer(lowering, "pixels.cuh", tile.normalizes() ? "normalize_pixels" : "reduce_pixels");
  tile.write(writer, lowering.graph(), phase, tile.normalizes() && partials == kNone, tile.shared_bytes());
  if (partials != kNone)
    writer.pointer("partials", partials, DType::F32, phase == "Join" ? Access::Read : Access::Write);
  StepInfo info = describe(lowering.context(), {tile.unit, 1});
  info.tactic = pixels_name(tile);
  if (phase == "Partial") {
    const Value& input = lowering.graph()[tile.unit->anchor->inputs[0]];
    info = {info.name + "/parts", info.tactic, DType::F32, {}, 0, input.count().typical() * size_of(input.type)};
  } else if (tile.normalizes()) {
    write_normalized(writer, lowering.context(), tile);
  } else {
    writer.function("void finish(int image, int channel, float total)");
    writer.finish(*tile.unit, tile.reduced_lane(lowering.graph()), {tile.reduced()});
    writer.code.close();
    if (!reads_pixels) info.bytes = 4 * tile.rows.images.typical() * tile.rows.channels * tile.chunks;
  }
  writer.launch({.grid = {reads_pixels ? tile.chunks : 1, tile.tiles(), tile.rows.images},
                 .threads = tile.threads(),
                 .shared_bytes = tile.shared_bytes(),
                 .cluster = {tile.cluster, 1, 1},
                 .blocks_per_multiprocessor = tile.in_cluster() ? 2 : 1},
                std::move(info));
}

void emit_pixels(Lowering& lowering, const PixelTile& tile) {
  const ValueId result = tile.unit->result;
  if (tile.rows.first_pixel_axis == 3) {
    lowering.allocate_unpadded(result, {0, 3, 1, 2});
  } else {
    lowering.allocate(result, channels_last_order(lowering.graph()[result].rank()));
  }
  if (tile.chunks == 1 || tile.in_cluster())
    return launch_phase(lowering, tile, tile.in_cluster() ? "Cluster" : "Whole", kNone);
  const BufferId partials =
      lowering.add_scratch(8 * tile.rows.images * tile.rows.channels / tile.rows.group * tile.chunks);
  launch_phase(lowering, tile, "Partial", partials);
  launch_phase(lowering, tile, "Join", partials);
}

void offer_pixel_tiles(const Context& context, const Unit& unit, const PixelRows& rows, bool in_cluster,
                       std::vector<Candidate>& candidates) {
  const int64_t pixels = std::max<int64_t>(rows.pixels.typical(), 1);
  std::vector<Candidate> offers;
  for (int64_t channels = rows.least_tile(); channels <= std::max(rows.least_tile(), 64 * rows.vector());
       channels += rows.least_tile()) {
    if (rows.channels % channels != 0) continue;
    // One chunk, or so many that the blocks fill the GPU once or twice.
    const int64_t tiles = std::max<int64_t>(rows.images.typical(), 1) * rows.channels / channels;
    for (const int64_t waves : {0, 1, 2}) {
      const int64_t slots = waves * multiprocessors_for_clusters(context.device, in_cluster ? 8 : 1);
      const int64_t wanted = std::clamp<int64_t>(slots / tiles, 1, in_cluster ? 8 : kMostChunks);
      const int64_t chunks = ceil_div(pixels, ceil_div(pixels, wanted));
      const PixelTile tile{&unit, rows, channels, chunks, in_cluster ? chunks : 1};
      if ((in_cluster && tile.chunks == 1) || std::ranges::count(offers, pixels_name(tile), &Candidate::name) > 0)
        continue;
      offers.push_back(
          {pixels_name(tile), estimate(context, tile), [tile](Lowering& lowering) { emit_pixels(lowering, tile); }});
    }
  }
  offer_best(context, unit, std::move(offers), kMostPixelTiles, candidates);
}

const RegisterTactic kPixels([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  const auto found = context.pixel_rows.find(unit.anchor->outputs[0]);
  if (found == context.pixel_rows.end()) return;
  offer_pixel_tiles(context, unit, found->second, false, candidates);
  if (has_clusters(context)) offer_pixel_tiles(context, unit, found->second, true, candidates);
});

}  // namespace
}  // namespace pn::cuda
