#include "cuda/tactics/warpgroup/tiles.h"

#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"
#include "cuda/tactics/product/heads.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostStages = 24;
constexpr double kLongMicroseconds = 7;
constexpr double kManyWeightBytes = 16e6;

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

/// Shares out `budget` bytes, for a block that takes so many `tiles`. If weights `may_stay`, they do where that leaves
/// the inputs enough.
bool size_stages(const Product& product, int64_t tiles, int64_t budget, bool may_stay, WarpgroupTile& tile) {
  const int64_t columns = tile.warp_columns(product);
  const int64_t taps = tile.patch ? product.plane_taps() : 1;
  const int64_t tap_bytes = tile.columns * tile.row_bytes;
  const int64_t all_inputs = tile.input_steps * tiles;
  const int64_t all_weights = tile.input_steps * taps * tap_bytes;
  const int64_t piece = product.vector(columns) * product.span(columns) * product.matrices();
  const int64_t fixed = 4 * product.table_rows() * columns * (may_stay ? 1 : tile.teams) + 80 +
                        (tile.splits > 1 ? 4 * tile.rows() * tile.columns + tile.splits * 128 * piece : 0);
  const int64_t room = budget - fixed - 16 * (kMostStages + std::max(kMostStages, tile.input_steps));
  const int64_t enough = tile.patch  ? 2
                         : tiles > 1 ? std::max<int64_t>(3, 32768 / tile.blocks / tile.input_bytes)
                                     : all_inputs;
  tile.weights_stay = may_stay && all_weights + std::min(all_inputs, enough) * tile.input_bytes <= room;
  if (tile.weights_stay) {
    tile.taps_per_stage = taps;
    tile.weight_stages = tile.input_steps;
    tile.input_stages = std::min({all_inputs, kMostStages, (room - all_weights) / tile.input_bytes});
    // More than this in flight gains nothing, and keeps the next kernel out.
    if (tiles > 1)
      tile.input_stages = std::min(tile.input_stages, std::max<int64_t>(4, 98304 / tile.blocks / tile.input_bytes));
  } else {
    const int64_t patches = tile.teams > 1 && 3 * tile.input_bytes + 6 * tap_bytes <= room ? 3 : 2;
    tile.input_stages =
        std::min({all_inputs, kMostStages, tile.patch ? patches : room / (tile.input_bytes + tap_bytes)});
    tile.weight_stages =
        std::min({(room - tile.input_stages * tile.input_bytes) / tap_bytes, kMostStages, all_inputs * taps});
    if (tile.weight_stages < std::min<int64_t>(all_inputs * taps, 3) ||
        tile.input_stages < std::min<int64_t>(all_inputs, tile.patch ? 2 : 3))
      return false;
  }
  tile.shared_bytes =
      fixed + tile.input_stages * (tile.input_bytes + 16) + tile.weight_stages * (tile.taps_per_stage * tap_bytes + 16);
  return true;
}

int64_t usable_multiprocessors(const DeviceFacts& device, const WarpgroupTile& tile) {
  return std::max<int64_t>(multiprocessors_for_clusters(device, tile.splits) / tile.sharers, 1);
}

/// Cycles of one multiprocessor to finish one tile, if nothing else runs there.
double epilogue_cycles(const Product& product, const WarpgroupTile& tile, double stores, bool is_alone) {
  using namespace rates::warpgroup_product;
  const int64_t vector = product.vector(tile.warp_columns(product));
  const double elements = double(tile.rows() * tile.columns) / product.matrices();
  const double work = elements / tile.splits * product.epilogue_work /
                      (is_alone ? kEpilogueInstructionsPerCycleAlone : kEpilogueInstructionsPerCycle);
  const double wanted = tile.slabs * tile.columns / 2.0 + 24 + vector * (product.element_size() == 1 ? 2.5 : 1.5);
  const double spilled = std::max(0.0, wanted - tile.crew.registers());
  return std::max(stores, work) * (1 + kSlowdownPerSpilledRegister * spilled) +
         (tile.splits > 1 ? kSplitCycles + elements / kSplitElementsPerCycle : 0);
}

double estimate(const Product& product, const DeviceFacts& device, const WarpgroupTile& tile, SymbolValues values) {
  using namespace rates::warpgroup_product;
  const int64_t row_tiles = row_tiles_at(product, tile, values);
  const int64_t jobs = ceil_div(row_tiles, tile.blocks_of_worker()) * tile.column_tiles;
  const double bytes = product.bytes(values);
  const int64_t grid = std::min(tile.grid(), jobs * tile.blocks_of_worker() * tile.splits);
  const double together = ceil_div(grid, usable_multiprocessors(device, tile));
  const double tiles = ceil_div(tile.one_tile ? row_tiles : jobs, tile.workers);
  const double busy = std::min(1.0, double(grid * tile.sharers) / device.multiprocessors);
  const double lines = tile.input_steps * (tile.patch ? product.plane_taps() : 1);
  const int64_t columns = tile.warp_columns(product), vector = product.vector(columns);
  // Cycles of one multiprocessor, for one tile.
  const double wgmmas = lines * tile.row_bytes / 32.0 * tile.groups * tile.slabs;
  const double products =
      wgmmas * (tile.groups * tile.slabs * together == 1 ? kLoneWgmmaSlowdown : 1) *
      std::max(tile.columns / kWgmmaColumnsPerCycle, kNarrowWgmmaCycles + tile.columns / kNarrowWgmmaColumnsPerCycle);
  const double all_weights = lines * tile.columns * tile.row_bytes;
  const double weights = tile.weights_stay && (tiles == 1 || !tile.one_tile) ? 0 : all_weights;
  const double inputs = tile.input_steps * tile.copied_bytes * std::max(1.0, kLeastBytesPerCopiedRow / tile.row_bytes);
  const double loads =
      std::max((inputs + weights) / kLoadedBytesPerCycle,
               (inputs + weights * (tile.pair ? kWeightsShareInPair : 1)) * busy / kLoadedBytesPerCycleOnFullGpu);
  const double stores = double(tile.rows() * columns) / tile.splits *
                        (product.result_size + kOperandShare * product.operand_size) *
                        (vector * product.result_size < 16 ? kShortStoreSlowdown : 1) / kStoredBytesPerCycle;
  const double epilogue = epilogue_cycles(product, tile, stores, tile.groups * together == 1);
  const double fetch_rounds = double(tile.slabs * columns) / 2 / vector / tile.fetch_ahead;
  const double operands =
      product.operand_size > 0 && tile.splits == 1 ? kOperandLatencyCycles * std::max(0.0, fetch_rounds - 1) : 0;
  const double main = std::max(products, loads) + kExposedInMainLoop * std::min(products, loads);
  const double refills =
      tile.input_stages < tile.input_steps * tiles ? double(tile.input_steps) / tile.input_stages : 0;
  const double stalled = std::max({main, lines * kLeastCyclesPerLine, refills * kRefillCycles});
  const double teams = std::min<double>(tile.teams, tiles);
  const double alone =
      std::max((stalled + epilogue + operands + kCyclesPerTile) / teams, teams > 1 ? stalled + kHandOverCycles : 0);
  const double shared = together * std::max({main, epilogue, loads + stores}) +
                        (teams > 1 ? kExposedEpilogueInTeams : kExposedEpilogue) * std::min(main, epilogue);
  const double start = kStartCycles + (tile.pair ? kPairCycles : 0) +
                       (tile.weights_stay ? kExposedWeights * all_weights * together / kLoadedBytesPerCycle : 0);
  const double cycles = start + tiles * std::max(alone, shared) +
                        (together * teams > 1 ? kLastEpilogue * std::min(main, epilogue) : 0) +
                        (tile.one_tile ? (tiles - 1) * kCyclesPerTurn : 0);
  const double share =
      device.pace.traffic(bytes) * device.multiprocessors / rates::reference::kMultiprocessors / double(tile.sharers);
  const double memory = bytes / share /
                        std::clamp(kBytesPerMicrosecondAtNoSize - kRateLostPerByte * bytes, kMemoryBytesPerMicrosecond,
                                   kCacheBytesPerMicrosecond);
  // A kernel that fills the multiprocessor cannot fetch its weights while its neighbours run.
  const bool crowds = together * (tile.shared_bytes + 1024) > device.shared_bytes_per_multiprocessor / 2.0;
  const double compute = cycles / kCyclesPerMicrosecond;
  return kLaunchMicroseconds + (crowds ? kCrowdingMicroseconds : 0) + std::max(compute, memory) +
         kExposedBesideMemory * std::min(compute, memory);
}

/// Sets the workers and their stages. They keep to one tile of columns if their weights can then stay, or if that
/// takes no further round.
bool share_out_tiles(const Product& product, const Context& context, WarpgroupTile& tile) {
  const DeviceFacts& device = context.device;
  const int64_t bands = ceil_div(most_row_tiles(product, tile, context.sizes), tile.blocks_of_worker());
  const int64_t jobs = bands * tile.column_tiles;
  const int64_t slots = usable_multiprocessors(device, tile) * tile.blocks / tile.blocks_of_worker();
  if (tile.splits > 1 ? jobs * tile.splits > slots
                      : tile.blocks > 2 && jobs <= slots - device.multiprocessors / tile.sharers)
    return false;
  const int64_t budget = device.shared_bytes_per_multiprocessor / tile.blocks - 1024;
  const int64_t in_column = std::max<int64_t>(1, slots / (tile.column_tiles * tile.splits));
  const int64_t kept_rounds = ceil_div(bands, in_column), rounds = ceil_div(jobs, slots);
  if (rounds < tile.teams || (tile.pair && 2 * jobs < slots)) return false;
  tile.one_tile = kept_rounds == 1 && !tile.pair && tile.teams == 1;
  // Evening out the rounds suits only one number of tiles.
  const bool is_even = context.sizes.samples.size() == 1;
  tile.workers = is_even || kept_rounds == 1 ? ceil_div(bands, kept_rounds) : in_column;
  if (tile.one_tile) return size_stages(product, 1, budget, true, tile);
  tile.workers *= tile.column_tiles;
  if (!tile.pair && tile.column_tiles <= slots && size_stages(product, kept_rounds, budget, true, tile) &&
      tile.weights_stay && 4 * kept_rounds <= 5 * rounds + 4) {
    return true;
  }
  // What is read again in each round had better be the smaller.
  tile.rows_first = double(product.channels * product.matrices() * product.depth * product.taps() *
                           product.element_size()) > kManyWeightBytes &&
                    product.channels > context.sizes.most(product.rows());
  if (kept_rounds > rounds || tile.workers > slots || tile.rows_first || !is_even) {
    tile.workers = is_even ? ceil_div(jobs, rounds) : std::min(slots, jobs);
  }
  return size_stages(product, rounds, budget, false, tile);
}

bool complete(const Product& product, const Context& context, WarpgroupTile& tile) {
  const DeviceFacts& device = context.device;
  const int64_t columns = tile.warp_columns(product);
  const int64_t widest = product.summed(std::ranges::max(product.parts, {}, &Part::count)) * product.element_size();
  tile.row_bytes = std::clamp<int64_t>(std::bit_ceil<uint64_t>(widest), 32, 128);
  for (const Part& part : product.parts)
    tile.channel_blocks += ceil_div(product.summed(part) * product.element_size(), tile.row_bytes);
  tile.column_tiles = ceil_div(product.channels, columns);
  tile.copied_bytes = tile.input_bytes = tile.rows() * tile.row_bytes;
  if (tile.patch && !shape_patch(product, tile)) return false;
  const int64_t steps = tile.channel_blocks * (tile.patch ? product.z.filter : product.taps());
  tile.input_steps = ceil_div(steps, tile.splits);
  if (tile.input_steps * (tile.splits - 1) >= steps || !share_out_tiles(product, context, tile)) return false;
  // Splits finish each vector by itself.
  if (product.defers_norm && tile.splits > 1 && !product.suits_columns(4 * product.vector(columns))) return false;

  const int64_t piece = product.vector(columns) * product.span(columns);
  const int64_t for_heads = product.heads ? piece / 2 + 2 * tile.slabs * product.heads->row_words() : 0;
  const int64_t busy = tile.slabs * tile.columns / 2 + 24 + for_heads;
  // Registers are traded once, so not by a block that may start again.
  const bool may_trade = !tile.one_tile || tile.row_tiles(product).is_number();
  tile.crew = Crew::with_registers(tile.groups * tile.teams, tile.blocks, may_trade ? busy + 32 : 0);
  const int64_t spare = tile.crew.registers() - busy;
  if (spare < 8 || !tile.crew.can_multiply(tile.columns)) return false;
  tile.fetch_ahead = std::clamp<int64_t>((spare - 4) * 4 / std::max<int64_t>(1, piece * product.operand_size), 2, 16);

  tile.microseconds = context.sizes.mean([&](SymbolValues values) { return estimate(product, device, tile, values); });
  // Blocks that start early take any room that they find, so a long kernel asks for too much to fit an extra block.
  if (tile.microseconds > kLongMicroseconds) {
    const int64_t together = ceil_div(tile.grid(), usable_multiprocessors(device, tile));
    tile.shared_bytes = std::max(tile.shared_bytes, device.shared_bytes_per_multiprocessor / (together + 1) - 512);
  }
  return true;
}

Shape tile_widths(const Product& product) {
  Shape widths;
  int64_t narrower = 0;
  for (const int64_t width : {16, 32, 48, 64, 80, 96, 112, 128, 192, 256}) {
    const int64_t columns = width / product.matrices();
    if (!product.suits_columns(columns)) continue;
    if (product.groups > 1) {  // A tile lies within one bundle.
      if (product.bundle_channels() % columns == 0) widths.push_back(columns);
      continue;
    }
    const bool is_odd = columns % 32 != 0 && columns > 16;
    if (narrower > 0 && ceil_div(product.channels, columns) == ceil_div(product.channels, narrower)) continue;
    if (columns == 112 || (is_odd && product.channels % columns != 0)) continue;
    if (!is_odd) narrower = columns;
    widths.push_back(width);
  }
  return widths;
}

}  // namespace

std::string WarpgroupTile::name(const Product& product) const {
  return fmt::format("{}.{}{}x{}.g{}b{}{}{}{}{}", product.family("wgmma"), patch ? "patch." : "", rows(), columns,
                     groups, blocks, splits > 1 ? fmt::format("k{}", splits) : "",
                     teams > 1 ? fmt::format("t{}", teams) : "", pair ? "p" : "",
                     sharers > 1 ? fmt::format("s{}", sharers) : "");
}

std::vector<WarpgroupTile> warpgroup_tiles(const Product& product, const Context& context, int64_t sharers) {
  const int64_t rows = context.sizes.most(product.rows());
  std::vector<WarpgroupTile> tiles;
  const auto consider = [&](WarpgroupTile tile) {
    tile.sharers = sharers;
    if (!complete(product, context, tile)) return;
    const bool repeats = std::ranges::any_of(tiles, [&](const WarpgroupTile& other) {
      const auto form = [](const WarpgroupTile& t) {
        return std::tuple(t.groups, t.slabs, t.columns, t.splits, t.patch, t.teams, t.pair, t.workers, t.shared_bytes);
      };
      return form(other) == form(tile);
    });
    if (!repeats) tiles.push_back(tile);
  };
  for (const int64_t columns : tile_widths(product)) {
    for (const auto& [groups, slabs] : {std::pair(1, 1), std::pair(2, 1), std::pair(1, 2), std::pair(2, 2)}) {
      if (slabs * columns > 384 || (groups * slabs > 1 && 32 * groups * slabs >= rows)) continue;
      for (const bool patch : {false, true}) {
        for (const int64_t splits : {1, 2, 3, 4, 6, 8}) {
          // Of two that come to the same, the one that leaves registers for a neighbour is kept.
          for (const int64_t blocks : {2, 1, 3, 4}) {
            if (splits == 1 || (blocks <= 2 && slabs == 1)) consider({groups, slabs, columns, splits, blocks, patch});
          }
        }
        for (const int64_t teams : {1, 2, 3, 4}) {
          if (teams * groups > 4) break;
          if (teams > 1) consider({groups, slabs, columns, 1, 1, patch, teams});
          if (columns >= 96) consider({groups, slabs, columns, 1, 1, patch, teams, true});
        }
      }
    }
  }
  std::ranges::stable_sort(tiles, {}, &WarpgroupTile::microseconds);
  return tiles;
}

}  // namespace pn::cuda
