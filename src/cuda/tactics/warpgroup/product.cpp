// Convolutions and matrix products on Hopper's warpgroup instructions and bulk copies.
#include <algorithm>

#include "cuda/lower/copy.h"
#include "cuda/tactics/product/offer.h"
#include "cuda/tactics/warpgroup/tiles.h"

namespace pn::cuda {
namespace {

const Knob kAlternateRows({.name = "cuda:alternate_rows",
                           .help = "Work through a large layer from the end that its producer wrote last, which is "
                                   "still in the L2 cache."});

constexpr size_t kMostOfferedTiles = 40, kMostSharedTiles = 6;
constexpr int64_t kLeastSharedMultiplyAdds = 4'000'000'000;

/// Where a part lies, after a copy if a tensor map cannot describe it.
Placement place_part(Lowering& lowering, const Product& product, const Part& part) {
  const Shape order = product.order(lowering.graph(), part.value);
  Placement place = lowering.require_aligned(part.value, order, product.input_type);
  const Context& context = lowering.context();
  const auto is_measured = [&](const Size& size) { return context.is_measured(size); };
  const std::optional<Size> stride = row_stride(place.view, order);
  if (is_measured(place.view.offset) ||
      (product.is_pointwise() ? !stride || is_measured(*stride)
                              : std::ranges::any_of(place.view.strides, is_measured))) {
    Sizes padded = place.view.shape;
    padded[order.back()] = round_up(padded[order.back()], 16);
    place = {lowering.add_scratch(element_count(padded) * product.element_size()),
             {place.view.shape, View::in_order(padded, order).strides}};
    copy_value(lowering, part.value, place, product.input_type);
  }
  return place;
}

/// As in kernels/warpgroup_product.cuh.
constexpr int64_t kOpenRowsEnd = int64_t{1} << 30;

/// Whether the kernel itself says where the rows end, with copy_open_rows(). That keeps the map fixed.
bool has_open_rows(const Product& product) {
  return product.is_pointwise() && !product.rows().is_number() && product.rows().high() <= kOpenRowsEnd;
}

/// Where the run measures the rows or the images, it spans the most that there can be.
TensorMap map_of_part(const Context& context, const Product& product, const WarpgroupTile& tile, const Part& part,
                      const View& view, const Shape& order) {
  const int64_t size = product.element_size();
  const ProductAxis &x = product.x, &y = product.y;
  TensorMap map{.base = {.offset = (view.offset + part.first) * size},
                .element_bytes = static_cast<int32_t>(size),
                .box = {tile.row_bytes / size, tile.rows()},
                .swizzle_bytes = static_cast<int32_t>(tile.row_bytes)};
  if (product.is_pointwise()) {
    const Size stride = row_stride(view, order).value_or(0) * size;
    map.extents = {part.count, context.host_bound(product.rows())};
    map.byte_strides = {stride};
    if (has_open_rows(product)) {
      map.extents = {part.count, kOpenRowsEnd, kOpenRowsEnd + 1, kOpenRowsEnd + 1};
      map.byte_strides = {stride, stride, (int64_t{1} << 34) - stride};
      map.box.resize(4, 1);
    }
    return map;
  }
  std::vector axes{x, y};
  Sizes strides{view.strides.back(), view.strides.end()[-2]};
  if (product.is_volume) axes.push_back(product.z), strides.push_back(view.strides[2]);
  strides.push_back(view.strides[0]);
  map.extents = {part.count};
  for (const ProductAxis& axis : axes) map.extents.push_back(axis.input);
  map.extents.push_back(context.host_bound(product.images));
  Size span = round_up(part.count * size, 16);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    map.byte_strides.push_back(map.extents[axis + 1].high() > 1 ? strides[axis] * size : span);
    span = map.byte_strides.back() * map.extents[axis + 1];
  }
  if (tile.patch) {
    map.box = {tile.row_bytes / size, tile.patch_width * x.stride, tile.patch_height};
    map.box.resize(map.extents.size(), 1);
    map.element_strides = {1, x.stride};
  } else {
    map.element_strides = {1};
    for (const ProductAxis& axis : axes) {
      map.element_strides.push_back(axis.stride);
      map.lower_corner.push_back(-axis.pad_before);
      map.upper_corner.push_back(axis.pad_after - (axis.filter - 1) * axis.dilation);
    }
  }
  map.element_strides.resize(map.extents.size(), 1);
  return map;
}

/// Writes the tensor maps and the functions that pick one, and returns the order of the sum.
std::vector<DepthRun> write_sources(KernelWriter& writer, const Context& context, const Product& product,
                                    const WarpgroupTile& tile, const std::vector<Placement>& places) {
  const int64_t per_block = tile.row_bytes / product.element_size();
  const int64_t per_run = 16 / product.element_size();
  std::vector<DepthRun> runs;
  int64_t blocks = 0;
  int64_t first_channel = 0;
  writer.function("const TensorMap& source(int block, int column_tile, int& channel)");
  for (size_t i = 0; i < places.size(); ++i) {
    const Part& part = product.parts[i];
    writer.tensor_map(
        fmt::format("map{}", i), places[i].buffer,
        map_of_part(context, product, tile, part, places[i].view, product.order(context.graph, part.value)),
        Access::Read);
    const int64_t count = product.summed(part);
    writer.code.line(fmt::format("channel = (block - {}) * {};", blocks, per_block));
    if (product.groups > 1) {
      writer.code.line(
          fmt::format("channel += quot(column_tile, {}) * {};", product.bundle_channels() / tile.columns, count));
    }
    blocks += ceil_div(count, per_block);
    writer.code.line(i + 1 < places.size() ? fmt::format("if (block < {}) return *map{};", blocks, i)
                                           : fmt::format("return *map{};", i));
    for (int64_t block = 0; block < count; block += per_block) {
      for (int64_t tap = 0; tap < product.taps(); ++tap) {
        for (int64_t at = block; at < block + per_block; at += per_run) {
          runs.push_back({tap, first_channel + at, std::clamp<int64_t>(count - at, 0, per_run)});
        }
      }
    }
    first_channel += part.count;
  }
  writer.code.close();
  return runs;
}

/// Whether the kernel that wrote `buffer` went from its first row to its last.
bool was_written_forwards(const Lowering& lowering, BufferId buffer) {
  const auto writer = std::find_if(lowering.steps.rbegin(), lowering.steps.rend(),
                                   [&](const Step& step) { return std::ranges::count(step.writes, buffer) > 0; });
  return writer != lowering.steps.rend() && writer->kernel.source.find("kBackwards = 1") == std::string::npos;
}

/// Each block must learn whether it has a tile before it fetches weights, unless that is known when it is compiled. So
/// where the class has few tiles, they all run: one past the last row reads zeros and stores nothing.
Size row_tiles_to_run(const Product& product, const WarpgroupTile& tile, const SizeClass& sizes) {
  if (!has_open_rows(product)) return tile.row_tiles(product);
  const Size tiles = ceil_div(sizes.bounded(product.rows()), tile.rows());
  const bool checks_rows = !product.rows().is_multiple_of(tile.rows());
  return tile.one_tile && tiles.high() <= tile.workers && (checks_rows || tiles.low() == tiles.high()) ? tiles.high()
                                                                                                       : tiles;
}

void emit_warpgroup_product(Lowering& lowering, const Product& product, const WarpgroupTile& tile) {
  std::vector<Placement> places;
  places.reserve(product.parts.size());
  for (const Part& part : product.parts) places.push_back(place_part(lowering, product, part));
  const Context& context = lowering.context();
  const bool backwards = !tile.one_tile && product.bytes(context.sizes.samples[0]) > 16e6 &&
                         context.choices.on(kAlternateRows) && was_written_forwards(lowering, places.back().buffer);

  KernelWriter writer(lowering, "warpgroup_product.cuh", "warpgroup_product");
  write_geometry(writer, product);
  writer.code.line(fmt::format("static constexpr Feed kFeed = Feed::{};", tile.patch               ? "Patch"
                                                                          : product.is_pointwise() ? "Rows"
                                                                                                   : "Windows"));
  writer.constants({{"kGroups", tile.groups},
                    {"kSlabs", tile.slabs},
                    {"kSplits", tile.splits},
                    {"kRowBytes", tile.row_bytes},
                    {"kChannelBlocks", tile.channel_blocks},
                    {"kSquaresAcross", tile.squares_across},
                    {"kPatchWidth", tile.patch_width},
                    {"kCopiedBytes", tile.copied_bytes},
                    {"kInputBytes", tile.input_bytes},
                    {"kInputStages", tile.input_stages},
                    {"kWeightStages", tile.weight_stages},
                    {"kTapsPerStage", tile.taps_per_stage},
                    {"kOneTile", tile.one_tile},
                    {"kTeams", tile.teams},
                    {"kPair", tile.pair},
                    {"kWeightsStay", tile.weights_stay},
                    {"kColumnTiles", tile.column_tiles},
                    {"kRowsFirst", tile.rows_first},
                    {"kOpenRows", has_open_rows(product)},
                    {"kWorkers", tile.workers},
                    {"kSharedBytes", tile.shared_bytes},
                    {"kFetchAhead", tile.fetch_ahead},
                    {"kBackwards", backwards}});
  const Size row_tiles = row_tiles_to_run(product, tile, context.sizes);
  const Size bands = ceil_div(row_tiles, tile.blocks_of_worker());
  tile.crew.write_constants(writer);
  writer.extent("row_tiles", row_tiles);
  writer.extent("bands", bands);
  writer.divisor("bands", tile.rows_first ? bands : 1);
  if (tile.patch || !product.is_pointwise()) {
    const Size along = ceil_div(product.x.output, tile.width());
    writer.divisor("tiles_along", along);
    writer.divisor("tiles_in_image", along * ceil_div(product.y.output, tile.height()));
  }
  const int64_t columns = tile.warp_columns(product), vector = product.vector(columns);
  write_weights(writer, lowering, product, vector, tile.row_bytes,
                write_sources(writer, context, product, tile, places));
  const int64_t together = tile.splits > 1 ? 4 * vector * product.span(columns) : columns;
  write_epilogue(writer, lowering, product, {columns, together, vector});
  using Grid = std::array<Size, 3>;
  writer.launch({.grid = tile.one_tile ? Grid{tile.column_tiles, row_tiles, tile.splits} : Grid{tile.grid(), 1, 1},
                 .threads = tile.crew.threads(),
                 .shared_bytes = tile.shared_bytes,
                 .cluster = {tile.blocks_of_worker(), 1, tile.splits},
                 .blocks_per_multiprocessor = tile.blocks},
                tile.name(product), product.units());
}

/// An im2col map shares 16 bits out among the axes.
bool suits_tensor_maps(const Context& context, const Product& product) {
  return std::ranges::all_of(std::array{product.z, product.y, product.x}, [&](const ProductAxis& axis) {
    const int64_t reach = std::max({axis.pad_before, axis.pad_after, (axis.filter - 1) * axis.dilation});
    const bool is_described =
        product.is_pointwise() || (!context.is_measured(axis.input) &&
                                   (axis.input.low() > 0 || axis.pad_before + axis.pad_after <= axis.reach()));
    return is_described && axis.stride <= 8 && reach < (product.is_volume ? 16 : 128);
  });
}

/// The large convolutions of this one's input that do the same work, as in a pyramid of dilations. It is among them.
int64_t like_siblings(const Context& context, const Product& product) {
  const Graph& graph = context.graph;
  const Node& own = *product.unit->anchor;
  if (multiply_adds_of(graph, own).typical() < kLeastSharedMultiplyAdds) return 1;
  const int64_t count = std::ranges::count_if(context.uses.readers(product.input), [&](NodeId id) {
    const Node& other = graph.nodes[id];
    return other.as<op::Conv>() && graph[other.inputs[1]].shape == graph[own.inputs[1]].shape &&
           graph[other.outputs[0]].shape == graph[own.outputs[0]].shape;
  });
  return count > 1 && runs_branches_together(context.choices) ? count : 1;
}

/// Together, siblings fill the GPU with larger tiles than each could use alone.
void offer_shared_tiles(const Context& context, const Product& product, std::vector<Candidate>& candidates) {
  const int64_t sharers = like_siblings(context, product);
  if (sharers == 1) return;
  const auto& tiles =
      context.cache.memoised(fmt::format("wgmma among {} {}{}", sharers, product.key(), context.sizes.key()),
                             [&] { return warpgroup_tiles(product, context, sharers); });
  const size_t first = candidates.size();
  offer_tiles(context, product, tiles, kMostSharedTiles, copying_microseconds(context, product, false),
              emit_warpgroup_product, candidates);
  for (Candidate& candidate : std::span(candidates).subspan(first)) {
    candidate.sharers = sharers;
    candidate.microseconds /= double(sharers);
  }
}

void offer_warpgroup_product(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  for (const Product& product : Product::starting_at(context, position)) {
    if (!suits_tensor_maps(context, product) || !has_warpgroups(context)) return;
    const auto& tiles = context.cache.memoised("wgmma " + product.key() + context.sizes.key(),
                                               [&] { return warpgroup_tiles(product, context); });
    offer_tiles(context, product, tiles, kMostOfferedTiles, copying_microseconds(context, product, false),
                emit_warpgroup_product, candidates);
    offer_shared_tiles(context, product, candidates);
  }
}

const RegisterTactic kWarpgroupProduct(offer_warpgroup_product);

}  // namespace
}  // namespace pn::cuda
