#include "cuda/tactics/warpgroup_tiles.h"

#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"

namespace pn::cuda {
namespace {

const Knob kWarpgroups({.name = "cuda:wgmma",
                        .help = "Offer Hopper's warpgroup kernels for products and attention (sm_90)."});

constexpr int64_t kMostStages = 24;
constexpr size_t kMostTiles = 40;
constexpr double kLongMicroseconds = 7;

int64_t row_tiles_at(const Product& product, const WarpgroupTile& tile, SymbolValues values) {
  return std::max<int64_t>(1, tile.row_tiles(product.images.at(values) * product.z.output.at(values),
                                             product.y.output.at(values), product.x.output.at(values)));
}

int64_t most_row_tiles(const Product& product, const WarpgroupTile& tile, const SizeClass& sizes) {
  int64_t most = 0;
  if (const Size rows = sizes.bounded(product.rows()); product.is_pointwise() && rows.high() < product.rows().high()) {
    most = ceil_div(rows.high(), tile.rows());
  }
  for (const auto& sample : sizes.samples) most = std::max(most, row_tiles_at(product, tile, sample));
  return most;
}

/// Arranges the tile's squares of 8 x 8 pixels so that the fewest tiles cover an image.
bool shape_patch(const Product& product, WarpgroupTile& tile) {
  const ProductAxis &x = product.x, &y = product.y;
  if (product.plane_taps() == 1 || product.plane_taps() > 25 || x.stride > 2 || y.stride > 2) return false;
  const int64_t squares = tile.groups * tile.slabs;
  const auto tiles_with = [&](int64_t across) {
    return ceil_div(x.output.typical(), 8 * across) * ceil_div(y.output.typical(), 8 * squares / across);
  };
  for (int64_t across = 2; across <= squares; across *= 2) {
    if (tiles_with(across) < tiles_with(tile.squares_across) + (across == 2 ? 1 : 0)) tile.squares_across = across;
  }
  tile.patch_width = 8 * tile.squares_across + (x.filter - 1) * x.dilation / x.stride;
  tile.patch_height = (8 * squares / tile.squares_across - 1) * y.stride + (y.filter - 1) * y.dilation + 1;
  const int64_t plane = tile.patch_width * tile.patch_height * tile.row_bytes;
  tile.copied_bytes = x.stride * plane;
  tile.input_bytes = x.stride * round_up(plane, 1024);
  return tile.patch_width * x.stride <= 256 && tile.patch_height <= 256;
}

/// Shares out `budget` bytes, for a block that takes so many `tiles`. Weights stay if that leaves the inputs enough.
bool size_stages(const Product& product, int64_t tiles, int64_t budget, WarpgroupTile& tile) {
  const int64_t taps = tile.patch ? product.plane_taps() : 1;
  const int64_t tap_bytes = tile.columns * tile.row_bytes;
  const int64_t all_inputs = tile.input_steps * tiles;
  const int64_t all_weights = tile.input_steps * taps * tap_bytes;
  const int64_t fixed =
      4 * product.table_rows() * tile.columns + 32 +
      (tile.splits > 1 ? 4 * tile.rows() * tile.columns + tile.splits * 128 * product.vector(tile.columns) : 0);
  const int64_t room = budget - fixed - 16 * (kMostStages + std::max(kMostStages, tile.input_steps));
  const int64_t enough = tile.patch  ? 2
                         : tiles > 1 ? std::max<int64_t>(3, 32768 / tile.blocks / tile.input_bytes)
                                     : all_inputs;
  tile.weights_stay = all_weights + std::min(all_inputs, enough) * tile.input_bytes <= room;
  if (tile.weights_stay) {
    tile.taps_per_stage = taps;
    tile.weight_stages = tile.input_steps;
    tile.input_stages = std::min({all_inputs, kMostStages, (room - all_weights) / tile.input_bytes});
    // More than this in flight gains nothing, and keeps the next kernel out.
    if (tiles > 1)
      tile.input_stages = std::min(tile.input_stages, std::max<int64_t>(4, 98304 / tile.blocks / tile.input_bytes));
  } else {
    tile.input_stages = std::min({all_inputs, kMostStages, tile.patch ? 2 : room / (tile.input_bytes + tap_bytes)});
    tile.weight_stages =
        std::min({(room - tile.input_stages * tile.input_bytes) / tap_bytes, kMostStages, tile.input_steps * taps - 1});
    if (tile.weight_stages < 3 || tile.input_stages < std::min<int64_t>(all_inputs, tile.patch ? 2 : 3)) return false;
  }
  tile.shared_bytes =
      fixed + tile.input_stages * (tile.input_bytes + 16) + tile.weight_stages * (tile.taps_per_stage * tap_bytes + 16);
  return true;
}

/// A cluster lies within one group of multiprocessors, and what does not fill a cluster there stays idle.
int64_t usable_multiprocessors(const DeviceFacts& device, const WarpgroupTile& tile) {
  return tile.splits > 2 ? device.multiprocessors * 10 / 11 : device.multiprocessors;
}

double estimate(const Product& product, const DeviceFacts& device, const WarpgroupTile& tile, SymbolValues values) {
  using namespace rates::warpgroup_product;
  const int64_t row_tiles = row_tiles_at(product, tile, values);
  const double bytes = product.bytes(values);
  const int64_t grid = tile.column_tiles * std::min(tile.workers, row_tiles) * tile.splits;
  const double together = ceil_div(grid, usable_multiprocessors(device, tile));
  const double tiles = ceil_div(row_tiles, tile.workers);
  const double busy = std::min(1.0, double(grid) / device.multiprocessors);
  const double lines = tile.input_steps * (tile.patch ? product.plane_taps() : 1);
  const double elements = tile.rows() * tile.columns;
  // Cycles of one multiprocessor, for one tile.
  const double wgmmas = lines * tile.row_bytes / 32.0 * tile.groups * tile.slabs;
  const double products = wgmmas * std::max(tile.columns / kWgmmaColumnsPerCycle,
                                            kNarrowWgmmaCycles + tile.columns / kNarrowWgmmaColumnsPerCycle);
  const double weights = lines * tile.columns * tile.row_bytes;
  const double inputs = tile.input_steps * tile.copied_bytes * std::max(1.0, kLeastBytesPerCopiedRow / tile.row_bytes);
  const double rate = std::min(kLoadedBytesPerCycle, kLoadedBytesPerCycleOnFullGpu / busy);
  const double loads = (inputs + (tile.weights_stay && (tiles == 1 || !tile.one_tile) ? 0 : weights)) / rate;
  const double stores = elements / tile.splits * (product.result_size + product.operand_size) /
                        std::min(kStoredBytesPerCycle, kStoredBytesPerCycleOnFullGpu / busy);
  const double instructions_per_cycle =
      tile.groups * together > 1 ? kEpilogueInstructionsPerCycle : kEpilogueInstructionsPerCycleAlone;
  const double epilogue = std::max(stores, elements / tile.splits * product.epilogue_work / instructions_per_cycle) +
                          (tile.splits > 1 ? kSplitCycles + elements / kSplitElementsPerCycle : 0);
  const double main = std::max(products, loads) + kExposedInMainLoop * std::min(products, loads);
  const double alone = std::max(main, lines * kLeastCyclesPerLine) + epilogue + kCyclesPerTile;
  const double shared =
      together * std::max({main, epilogue, loads + stores}) + kExposedEpilogue * std::min(main, epilogue);
  const double cycles = kStartCycles + tiles * std::max(alone, shared) + (together > 1 ? std::min(main, epilogue) : 0) +
                        (tile.one_tile ? (tiles - 1) * kCyclesPerTurn : 0);
  const double share = device.pace.traffic(bytes) * device.multiprocessors / rates::reference::kMultiprocessors;
  const double memory = bytes / share /
                        std::clamp(kBytesPerMicrosecondAtNoSize - kRateLostPerByte * bytes, kMemoryBytesPerMicrosecond,
                                   kCacheBytesPerMicrosecond);
  // A kernel that fills the multiprocessor cannot fetch its weights while its neighbours run.
  const bool crowds = together * (tile.shared_bytes + 1024) > device.shared_bytes_per_multiprocessor / 2.0;
  const double compute = cycles / kCyclesPerMicrosecond;
  return kLaunchMicroseconds + (crowds ? kCrowdingMicroseconds : 0) + std::max(compute, memory) +
         kExposedBesideMemory * std::min(compute, memory);
}

bool complete(const Product& product, const Context& context, WarpgroupTile& tile) {
  const DeviceFacts& device = context.device;
  const int64_t widest = product.summed(std::ranges::max(product.parts, {}, &Part::count)) * product.element_size();
  tile.row_bytes = std::clamp<int64_t>(std::bit_ceil<uint64_t>(widest), 32, 128);
  for (const Part& part : product.parts)
    tile.channel_blocks += ceil_div(product.summed(part) * product.element_size(), tile.row_bytes);
  tile.column_tiles = ceil_div(product.channels, tile.columns);
  tile.copied_bytes = tile.input_bytes = tile.rows() * tile.row_bytes;
  if (tile.patch && !shape_patch(product, tile)) return false;
  const int64_t steps = tile.channel_blocks * (tile.patch ? product.z.filter : product.taps());
  tile.input_steps = ceil_div(steps, tile.splits);
  if (tile.input_steps * (tile.splits - 1) >= steps) return false;

  const int64_t row_tiles = most_row_tiles(product, tile, context.sizes);
  const int64_t all_tiles = row_tiles * tile.column_tiles * tile.splits;
  const int64_t slots = usable_multiprocessors(device, tile) * tile.blocks;
  if (tile.splits > 1 ? all_tiles > slots : tile.blocks > 2 && all_tiles <= slots - device.multiprocessors)
    return false;
  const int64_t most_workers = std::max<int64_t>(1, slots / (tile.column_tiles * tile.splits));
  const int64_t rounds = ceil_div(row_tiles, most_workers);
  // Evening out the rounds suits only one number of tiles.
  tile.workers = context.sizes.samples.size() == 1 || rounds == 1 ? ceil_div(row_tiles, rounds) : most_workers;
  tile.one_tile = rounds == 1;

  // Each quarter of a multiprocessor has 512 registers for a lane of each of its warps.
  const int64_t registers = std::min<int64_t>(255, 512 / ceil_div(tile.blocks * tile.threads(), 128) / 8 * 8);
  const int64_t spare = registers - tile.slabs * tile.columns / 2 - 24;
  if (spare < 8) return false;
  tile.fetch_ahead = std::clamp<int64_t>(
      (spare - 4) * 4 / std::max<int64_t>(1, product.vector(tile.columns) * product.operand_size), 2, 16);

  if (!size_stages(product, rounds, device.shared_bytes_per_multiprocessor / tile.blocks - 1024, tile)) return false;
  tile.microseconds = context.sizes.mean([&](SymbolValues values) { return estimate(product, device, tile, values); });
  // Blocks that start early take any room that they find, so a long kernel asks for too much to fit an extra block.
  if (tile.microseconds > kLongMicroseconds) {
    const int64_t together =
        ceil_div(tile.column_tiles * tile.workers * tile.splits, usable_multiprocessors(device, tile));
    tile.shared_bytes = std::max(tile.shared_bytes, device.shared_bytes_per_multiprocessor / (together + 1) - 512);
  }
  return true;
}

Shape tile_widths(const Product& product) {
  Shape widths;
  int64_t narrower = 0;
  for (const int64_t columns : {16, 32, 48, 64, 80, 96, 112, 128, 192, 256}) {
    if (product.groups > 1) {  // A tile lies within one bundle.
      if (product.bundle_channels() % columns == 0) widths.push_back(columns);
      continue;
    }
    const bool is_odd = columns % 32 != 0 && columns > 16;
    if (narrower > 0 && ceil_div(product.channels, columns) == ceil_div(product.channels, narrower)) continue;
    if (columns == 112 || (is_odd && product.channels % columns != 0)) continue;
    if (!is_odd) narrower = columns;
    widths.push_back(columns);
  }
  return widths;
}

}  // namespace

bool has_warpgroups(const Context& context) { return context.device.has_warpgroups && context.choices.on(kWarpgroups); }

std::string WarpgroupTile::name() const {
  return fmt::format("wgmma.{}{}x{}.g{}b{}{}", patch ? "patch." : "", rows(), columns, groups, blocks,
                     splits > 1 ? fmt::format("k{}", splits) : "");
}

std::vector<WarpgroupTile> warpgroup_tiles(const Product& product, const Context& context) {
  const int64_t rows = context.sizes.most(product.rows());
  std::vector<WarpgroupTile> tiles;
  const auto consider = [&](WarpgroupTile tile) {
    if (!complete(product, context, tile)) return;
    const bool repeats = std::ranges::any_of(tiles, [&](const WarpgroupTile& other) {
      const auto form = [](const WarpgroupTile& t) {
        return std::tuple(t.groups, t.slabs, t.columns, t.splits, t.patch, t.workers, t.shared_bytes);
      };
      return form(other) == form(tile);
    });
    if (!repeats) tiles.push_back(tile);
  };
  for (const int64_t columns : tile_widths(product)) {
    for (const auto& [groups, slabs] : {std::pair(1, 1), std::pair(2, 1), std::pair(1, 2), std::pair(2, 2)}) {
      if (slabs * columns > 256 || (groups * slabs > 1 && 32 * groups * slabs >= rows)) continue;
      for (const bool patch : {false, true}) {
        for (const int64_t splits : {1, 2, 3, 4, 6, 8}) {
          // Of two that come to the same, the one that leaves registers for a neighbour is kept.
          for (const int64_t blocks : {2, 1, 3, 4}) {
            if (splits == 1 || (blocks <= 2 && slabs == 1)) consider({groups, slabs, columns, splits, blocks, patch});
          }
        }
      }
    }
  }
  std::ranges::stable_sort(tiles, {}, &WarpgroupTile::microseconds);
  tiles.resize(std::min(tiles.size(), kMostTiles));
  return tiles;
}

}  // namespace pn::cuda
