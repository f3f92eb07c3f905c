// Convolutions and matrix products as a pipelined implicit GEMM, on every GPU with tensor cores.
#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"
#include "cuda/tactics/product/offer.h"

namespace pn::cuda {
namespace {

const Knob kHalfSums({.name = "cuda:half_sums",
                      .values = {"off", "on"},
                      .help = "Let `gemm` sum each 32 products of FP16 numbers in FP16, which is less exact. GeForce "
                              "cards multiply faster so."});

constexpr size_t kMostWarpTiles = 12;

struct WarpTile {
  int64_t rows, columns, row_warps, column_warps, depth_warps;
  int64_t row_bytes = 0, step_lines = 0, steps = 0, stages = 0, shared_bytes = 0;
  double microseconds = 0;

  [[nodiscard]] int64_t threads() const { return 32 * row_warps * column_warps * depth_warps; }
  [[nodiscard]] Size blocks(const Product& product, const Size& all_rows) const {
    return ceil_div(all_rows, rows) * ceil_div(product.channels, columns);
  }
  [[nodiscard]] int64_t sums() const { return rows * columns / (32 * row_warps * column_warps); }
  [[nodiscard]] int64_t stage_bytes() const { return step_lines * (rows + columns) * row_bytes; }
  /// Of a warp, in a step.
  [[nodiscard]] int64_t slices() const { return step_lines * row_bytes / 32 / depth_warps; }
  /// The blocks that a multiprocessor's registers hold, with two slices each and some addresses.
  [[nodiscard]] int64_t resident() const {
    const int64_t registers = sums() + (rows / row_warps + columns / column_warps) / 2 + (sums() > 64 ? 56 : 32);
    return std::clamp<int64_t>(65536 / (threads() * round_up(std::min<int64_t>(registers, 255), 8)), 1, 8);
  }
  [[nodiscard]] int64_t warp_columns(const Product& /*product*/) const { return columns / column_warps; }
  [[nodiscard]] std::string name(const Product& product) const {
    return fmt::format("{}.{}x{}.w{}k{}", product.family("gemm"), rows, columns, row_warps * column_warps, depth_warps);
  }
};

constexpr std::array<WarpTile, 37> kWarpTiles{{
    {16, 16, 1, 1, 4},   {16, 32, 1, 1, 4},  {16, 32, 1, 1, 8},   {32, 16, 2, 1, 4},   {32, 32, 2, 2, 1},
    {32, 32, 2, 1, 2},   {32, 32, 2, 1, 4},  {64, 16, 4, 1, 1},   {64, 32, 4, 1, 1},   {64, 32, 2, 1, 4},
    {32, 64, 2, 2, 2},   {64, 64, 2, 2, 1},  {64, 64, 2, 2, 2},   {128, 16, 4, 1, 1},  {128, 32, 4, 1, 1},
    {128, 64, 4, 1, 1},  {64, 128, 2, 2, 1}, {128, 128, 4, 2, 1}, {128, 128, 2, 2, 1}, {48, 32, 1, 1, 8},
    {48, 64, 1, 1, 8},   {48, 64, 1, 1, 4},  {64, 64, 2, 1, 4},   {80, 64, 1, 2, 4},   {96, 64, 2, 1, 4},
    {112, 64, 1, 2, 4},  {128, 64, 4, 1, 2}, {192, 64, 4, 1, 1},  {48, 128, 1, 2, 4},  {48, 128, 1, 2, 2},
    {64, 128, 2, 2, 2},  {96, 128, 2, 2, 1}, {96, 128, 2, 2, 2},  {128, 128, 2, 2, 2}, {192, 128, 4, 2, 1},
    {256, 128, 4, 2, 1}, {96, 256, 2, 4, 1},
}};

int64_t units_per_tap(const Product& product) {
  int64_t units = 0;
  for (const Part& part : product.parts) units += ceil_div(product.summed(part) * product.element_size(), 16);
  return units;
}

double estimate_warp_tile(const Product& product, const DeviceFacts& device, const WarpTile& tile,
                          SymbolValues values) {
  using namespace rates::warp_product;
  const int64_t all_blocks = tile.blocks(product, std::max<int64_t>(product.rows().at(values), 1)).number();
  const double blocks = ceil_div(all_blocks, device.multiprocessors);
  const double resident = std::clamp<double>(
      std::min(device.shared_bytes_per_multiprocessor / (tile.shared_bytes + 1024), tile.resident()), 1, blocks);
  const double depth = tile.steps * tile.step_lines * tile.row_bytes;  // In bytes.
  const double elements = tile.rows * tile.columns;
  // Cycles of one multiprocessor, for one block.
  const double products = elements * depth / (kProductBytesPerCycle * device.pace.products / 100);
  const double shared =
      depth * (tile.rows * (tile.column_warps + 1) + tile.columns * (tile.row_warps + 1)) / kSharedBytesPerCycle;
  const double loads = depth * (tile.rows + tile.columns) / (kLoadedBytesPerCycle * device.pace.cache / 100);
  const double epilogue = elements * std::max(product.epilogue_work / kEpilogueInstructionsPerCycle,
                                              (product.result_size + product.operand_size) / kStoredBytesPerCycle);
  const double moving = std::max(shared, loads);
  const double work = std::max(products, moving) + kExposed * std::min(products, moving) +
                      epilogue * (tile.sums() >= 128 ? kCrowdedEpilogue : 1);
  const double exposed_load = tile.stages < tile.steps ? kLoadLatencyCycles / (tile.stages - 1) : 0;
  const double latency =
      kStartCycles + tile.steps * (kCyclesPerStep + exposed_load) +
      (tile.depth_warps > 1 ? kJoinCycles + tile.sums() * tile.depth_warps * kCyclesPerJoinedSum : 0);
  const double cycles = blocks * work + latency * (1 + (blocks / resident - 1) / resident);
  const double bytes = product.bytes(values);
  return kLaunchMicroseconds +
         std::max(cycles / kCyclesPerMicrosecond,
                  bytes / (kMemoryBytesPerMicrosecond * device.multiprocessors * device.pace.traffic(bytes)));
}

std::vector<WarpTile> warp_tiles(const Product& product, const Context& context) {
  const DeviceFacts& device = context.device;
  const int64_t depth = 16 * units_per_tap(product) * product.taps();
  std::vector<WarpTile> tiles;
  for (WarpTile tile : kWarpTiles) {
    if (tile.columns > 16 && tile.columns >= 2 * product.channels) continue;
    if (product.groups > 1 && product.bundle_channels() % tile.columns != 0) continue;  // A tile lies within a bundle.
    if (!product.suits_columns(tile.columns / tile.column_warps)) continue;
    if (product.defers_norm && product.channels % tile.columns != 0) continue;
    if (tile.depth_warps > 1 && depth < 128 * tile.depth_warps) continue;
    if (tile.rows > 128 && tile.rows >= 2 * context.sizes.most(context.host_bound(product.rows()))) continue;
    const int64_t wanted = ceil_div(tile.blocks(product, product.rows()).typical(), device.multiprocessors);
    // Where kernels overlap, the next one needs room too.
    const int64_t sharers =
        std::clamp<int64_t>(std::min(wanted, tile.resident()), device.has_dependent_launch ? 2 : 1, 4);
    const int64_t table_bytes = round_up(4 * product.table_rows() * tile.columns, 128);
    const int64_t budget =
        std::min(device.shared_bytes_per_multiprocessor / sharers - 1024, device.shared_bytes_per_block) - table_bytes;
    tile.row_bytes = std::clamp<int64_t>(std::bit_ceil<uint64_t>(depth), 32, 128);
    tile.step_lines = tile.depth_warps;
    while (tile.step_lines > 1 && tile.slices() > 1 && (tile.slices() > 2 ? 4 : 3) * tile.stage_bytes() > budget)
      tile.step_lines /= 2;
    const bool is_wasteful = 3 * tile.stage_bytes() > budget || round_up(depth, 128) * 5 > round_up(depth, 64) * 6;
    if (tile.row_bytes == 128 && tile.slices() > 1 && is_wasteful) tile.row_bytes = 64;
    tile.steps = ceil_div(depth, tile.row_bytes * tile.step_lines);
    tile.stages = std::min(tile.steps, std::clamp<int64_t>(budget / tile.stage_bytes(), 2, 8));
    tile.shared_bytes =
        table_bytes + std::max(tile.stages * tile.stage_bytes(), 4 * (tile.depth_warps - 1) * tile.rows * tile.columns);
    if (tile.shared_bytes > device.shared_bytes_per_block) continue;
    tile.microseconds =
        context.sizes.mean([&](SymbolValues values) { return estimate_warp_tile(product, device, tile, values); });
    tiles.push_back(tile);
  }
  std::ranges::stable_sort(tiles, {}, &WarpTile::microseconds);
  return tiles;
}

/// The address of channel `first` of a part, for the pixel at `coords`: in place if it can be, else in a copy.
std::string address_in_part(KernelWriter& writer, Lowering& lowering, const Product& product, const Part& part,
                            Coords coords, const Index& first) {
  const Value& value = lowering.graph()[part.value];
  const Shape order = product.order(lowering.graph(), part.value);
  coords.insert(coords.begin() + order.back(), first + part.first);
  if (value.type == product.input_type) {
    const int64_t count = std::min(part.count, 16 / product.element_size());
    if (const auto address = writer.address(part.value, lanes_along(coords, order.back(), count))) return *address;
  }
  const Placement copy = lowering.require_aligned(part.value, order, product.input_type);
  Sizes strides = copy.view.strides;
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= value.shape[axis].high() > 1 ? 1 : 0;
  return fmt::format("{} + ({})", writer.pointer({}, copy.buffer, product.input_type, Access::Read),
                     (dot(coords, strides) + copy.view.offset).text());
}

/// Writes `copy_input`, which starts the copy of one 16-byte unit of the sum for one row, and `taps_inside`, whose bits
/// tell it which taps of that row meet no padding. It has no branches, so that it mixes with the products.
void write_copy_input(KernelWriter& writer, Lowering& lowering, const Product& product, const WarpTile& tile) {
  Code& code = writer.code;
  const Sizes& shape = lowering.graph()[product.input].shape;
  const int64_t per_tap = units_per_tap(product);
  const int64_t per_unit = 16 / product.element_size();
  const Index row = Index::variable("row", product.rows());
  const Index unit = Index::variable("unit", tile.steps * tile.step_lines * tile.row_bytes / 16);
  const Index within = product.taps() > 1 ? unit % per_tap : unit;
  const auto locate = [&](const Index& taps, Scalars& tests) {
    if (!product.is_convolution) return unflatten(row, Sizes(shape.begin(), shape.end() - 1));
    const std::array axes{product.z, product.y, product.x};
    const Coords pixel = unflatten(row, {product.images, product.z.output, product.y.output, product.x.output});
    const Coords tap = unflatten(taps, {product.z.filter, product.y.filter, product.x.filter});
    Coords coords{pixel[0]};
    for (size_t i = 5 - shape.size(); i < 3; ++i) {
      const ProductAxis& axis = axes[i];
      const Index at = pixel[i + 1] * axis.stride + tap[i] * axis.dilation - axis.pad_before;
      if (!at.is_within(axis.input)) tests.push_back(fmt::format("inside({}, {})", at.text(), code_of(axis.input)));
      coords.push_back(at);
    }
    return coords;
  };
  Scalars tests;
  const Coords coords = locate(unit / per_tap, tests);
  writer.function("u32 taps_inside(int row)");
  if (!tests.empty() && product.taps() <= 32) {
    code.line("u32 taps = 0;");
    Scalars of_tap;
    locate(Index::variable("tap", product.taps()), of_tap);
    of_tap.emplace_back("true");
    code.line("#pragma unroll");
    code.line(fmt::format("for (int tap = 0; tap < {}; ++tap) taps |= u32({}) << tap;", product.taps(),
                          joined(of_tap, " & ")));
    tests = {fmt::format("((taps & 1U << (({}) & 31)) != 0)", (unit / per_tap).text())};
  } else {
    code.line("const u32 taps = 1;");
    tests.emplace_back("(taps != 0)");
  }
  code.line("return taps;");
  code.close();
  tests.push_back(fmt::format("({})", unit.below(per_tap * product.taps())));

  writer.function("void copy_input(u8* to, int row, u32 taps, int unit)");
  code.line("const void* from = nullptr;");
  code.line("int bytes = 0;");
  int64_t first_unit = 0;
  for (const Part& part : product.parts) {
    const int64_t units = ceil_div(part.count, per_unit);
    Index local = within - first_unit;
    if (product.groups > 1) {
      const int64_t tiles = ceil_div(product.channels, tile.columns);
      const Index bundle = Index::variable(fmt::format("rest(this->block.x, {})", tiles), tiles) /
                           (product.bundle_channels() / tile.columns);
      local = local + bundle * per_tap;
    }
    const std::string address = address_in_part(writer, lowering, product, part, coords, local * per_unit);
    const std::string is_own = local.is_within(units) ? "true" : fmt::format("inside({}, {})", local.text(), units);
    code.line(fmt::format("from = {} ? {} : from;", first_unit == 0 ? "true" : is_own, address));
    const std::string bytes =
        part.count % per_unit == 0
            ? "16"
            : fmt::format("min(16, {} - 16 * ({}))", part.count * product.element_size(), local.text());
    code.line(fmt::format("bytes = {} & {} ? {} : bytes;", joined(tests, " & "), is_own, bytes));
    first_unit += units;
  }
  const bool whole_units =
      std::ranges::all_of(product.parts, [&](const Part& part) { return part.count % per_unit == 0; });
  // Neighbouring taps read the same pixels again.
  code.line(product.taps() > 1 && whole_units ? "copy_async_cached(to, from, bytes != 0);"
                                              : "copy_async(to, from, bytes);");
  code.close();
}

void emit_warp_product(Lowering& lowering, const Product& product, const WarpTile& tile) {
  const int64_t per_unit = 16 / product.element_size();
  const int64_t vector = product.vector(tile.columns / tile.column_warps);
  std::vector<DepthRun> runs;
  for (int64_t tap = 0; tap < product.taps(); ++tap) {
    int64_t first = 0;
    for (const Part& part : product.parts) {
      for (int64_t at = 0; at < product.summed(part); at += per_unit)
        runs.push_back({tap, first + at, std::min(per_unit, product.summed(part) - at)});
      first += part.count;
    }
  }
  const int64_t lines = ceil_div(std::ssize(runs), tile.row_bytes / 16);
  runs.resize(lines * tile.row_bytes / 16);

  KernelWriter writer(lowering, "warp_product.cuh", "warp_product");
  writer.alias("Element", product.input_type);
  writer.extent("rows", product.rows());
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"kChannels", product.channels},
           {"kTileRows", tile.rows},
           {"kRowWarps", tile.row_warps},
           {"kColumnWarps", tile.column_warps},
           {"kDepthWarps", tile.depth_warps},
           {"kRowBytes", tile.row_bytes},
           {"kStepLines", tile.step_lines},
           {"kSteps", tile.steps},
           {"kLines", lines},
           {"kHalfSums", product.input_type == DType::F16 && lowering.context().choices.on(kHalfSums)},
           {"kStages", tile.stages},
           {"kFetchAhead",
            std::clamp<int64_t>((tile.sums() > 64 ? 256 : 64) / (vector * product.operand_size + 1) + 1, 4, 16)}}) {
    writer.constant(name, value);
  }
  write_weights(writer, lowering, product, vector, tile.row_bytes, runs);
  write_copy_input(writer, lowering, product, tile);
  write_epilogue(writer, lowering, product, {tile.columns, tile.columns / tile.column_warps, vector});
  writer.launch({.grid = {tile.blocks(product, product.rows()), 1, 1},
                 .threads = tile.threads(),
                 .shared_bytes = tile.shared_bytes,
                 .blocks_per_multiprocessor = std::min<int64_t>(tile.resident(), 2)},
                tile.name(product), product.units());
}

void offer_warp_product(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  for (const Product& product : Product::starting_at(context, position)) {
    if (product.gate || (product.input_type == DType::F8E4M3 && !context.device.multiplies_fp8)) continue;
    const auto& tiles = context.cache.memoised("gemm " + product.key() + context.sizes.key(),
                                               [&] { return warp_tiles(product, context); });
    offer_tiles(context, product, tiles, kMostWarpTiles, copying_microseconds(context, product, true),
                emit_warp_product, candidates);
  }
}

const RegisterTactic kWarpProduct(offer_warp_product);

}  // namespace
}  // namespace pn::cuda
