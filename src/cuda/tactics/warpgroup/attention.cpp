// Attention on kernels/warpgroup_attention.cuh, for Hopper.
#include <algorithm>
#include <cmath>

#include "cuda/lower/rates.h"
#include "cuda/tactics/attention_layer.h"
#include "cuda/tactics/mask_reach.h"
#include "cuda/tactics/warpgroup/crew.h"

namespace pn::cuda {
namespace {

/// Keys and values of this many bytes stay in the L2 cache, in whatever order they are read.
constexpr int64_t kCachedBytes = 24 << 20;

/// What is known of a layer's mask.
struct MaskUse {
  bool skips = false;
  bool reads = false;  // Whether a kernel may have to load its elements.
  double needed_share = 1;
};

struct StreamedAttention {
  AttentionLayer layer;
  MaskUse mask;
  int64_t groups, chunk, slice;  // Warpgroups; keys at a time; columns of v for one block.
  bool takes_turns = false;

  // What follows from those.
  Crew crew;
  bool overlaps = false;  // Whether there are registers for one chunk's weights beside the next one's scores.
  int64_t stages = 0, query_stages = 0, workers = 0;

  [[nodiscard]] static int64_t row_bytes(int64_t columns) { return columns <= 32 ? 64 : 128; }
  [[nodiscard]] static int64_t padded_bytes(int64_t columns) { return round_up(2 * columns, row_bytes(columns)); }
  [[nodiscard]] int64_t stage_bytes() const { return chunk * (padded_bytes(layer.depth) + padded_bytes(slice)); }
  [[nodiscard]] int64_t shared_bytes() const {
    return query_stages * (64 * groups * padded_bytes(layer.depth) + 16) + stages * (stage_bytes() + 32) + 32;
  }
  [[nodiscard]] Size tiles(const AttentionSizes& at) const { return ceil_div(at.queries, 64 * groups); }
  [[nodiscard]] Size jobs(const AttentionSizes& at) const { return tiles(at) * ceil_div(at.width, slice) * at.heads; }
  [[nodiscard]] std::string name() const {
    return fmt::format("flashgroup.{}x{}.k{}{}", 64 * groups, slice, chunk, takes_turns ? "t" : "");
  }

  /// With as many blocks to a multiprocessor as have work and room. False if not even one has room.
  bool complete(const Context& context) {
    const DeviceFacts& device = context.device;
    const int64_t most_jobs = std::max<int64_t>(context.sizes.most(jobs(layer)), 1);
    const int64_t chunks = ceil_div(layer.keys.high(), chunk);
    const int64_t least = chunk / 2 + slice / 2 + (mask.reads ? 44 : 32), ample = least + (chunks > 1 ? chunk / 4 : 0);
    for (int64_t blocks = std::min(4 / groups, ceil_div(most_jobs, device.multiprocessors)); blocks > 0; --blocks) {
      crew = Crew::with_registers(groups, blocks, ample + 16);
      overlaps = crew.registers() >= ample;
      if (crew.registers() < (blocks > 1 ? ample : least) || !crew.can_multiply(std::max(chunk, slice))) continue;
      workers = std::min(most_jobs, device.multiprocessors * blocks);
      const int64_t rounds = ceil_div(most_jobs, workers);
      const int64_t room =
          std::min(device.shared_bytes_per_multiprocessor / blocks - 1024, device.shared_bytes_per_block);
      for (const auto& [for_keys, for_queries] : {std::pair(3, 2), {2, 2}, {2, 1}}) {
        stages = std::min<int64_t>(for_keys, chunks * rounds);
        query_stages = std::min<int64_t>(for_queries, rounds);
        if (shared_bytes() <= room) return true;
      }
    }
    return false;
  }

  [[nodiscard]] double microseconds(const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::warpgroup_attention;
    const AttentionSizes fixed = layer.at(values);
    const int64_t all_jobs = jobs(fixed).number();
    const auto rounds = double(ceil_div(all_jobs, workers));
    const auto jobs_here = double(ceil_div(all_jobs, device.multiprocessors));
    const auto all_keys = double(fixed.keys.number());
    const double keys = mask.needed_share < 1 ? mask.needed_share * all_keys + 32.0 * double(groups - 1) : all_keys;
    // The edge of a mask mostly falls within a chunk, unless chunks end where tiles of queries do.
    const double straddled = mask.needed_share < 1 && chunk % 64 != 0 && 64 % chunk != 0 ? 1 : 0;
    const double chunks = std::ceil(std::min(keys, all_keys) / double(chunk) - (keys < all_keys ? 0.1 : 0)) + straddled;
    // Cycles of one multiprocessor, for one chunk of one warpgroup.
    const int64_t key_elements = round_up(layer.depth, 16) * std::max(chunk, 32 + chunk / 2) + chunk * slice;
    const double products = double(key_elements) / kKeyElementsPerCycle;
    const double masking = !mask.reads || mask.skips    ? 0
                           : layer.mask_rows.high() > 1 ? kFullMaskCyclesPerKey
                                                        : kRowMaskCyclesPerKey;
    const double softmax =
        std::max(double(chunk), kLeastKeysOfSoftmax) * (kSoftmaxCyclesPerKey + masking) + kSoftmaxCyclesPerChunk;
    // Rows that straddle sectors load slowly.
    const double loads =
        double(stage_bytes()) / (layer.depth % 16 == 0 ? kLoadedBytesPerCycle : kStraddlingBytesPerCycle);
    const double exposed = takes_turns ? kExposedInTurns : kExposedInChunk;
    const double busy = std::max(groups * (std::max(products, softmax) + exposed * std::min(products, softmax)), loads);
    const double work = jobs_here * (chunks * busy + double(groups * slice) * kCyclesPerResultColumn);
    const double step =
        (overlaps ? kExposedProducts : 1) * products + kExposedSoftmax * softmax + kLatencyCyclesPerChunk;
    const double latency = rounds * (kCyclesPerJob + chunks * step);
    const double cycles = std::max(work, latency) + kExposedLatency * std::min(work, latency);
    const bool are_uneven = in_pairs() && tiles(fixed).number() % 2 != 0;
    return kLaunchMicroseconds + cycles * (are_uneven ? kUnevenPairs : 1) / kCyclesPerMicrosecond;
  }

  /// Late queries often see the most keys, so jobs go by tile, from the last. Where that would overflow the cache they
  /// go by head, and a block takes a late and an early tile together.
  [[nodiscard]] bool is_uneven() const { return mask.skips && layer.mask_rows.high() > 1; }
  [[nodiscard]] bool in_pairs() const {
    const int64_t bytes = (layer.heads * layer.keys).typical() / layer.group * 2 * (layer.depth + layer.width);
    return is_uneven() && bytes > kCachedBytes && jobs(layer).typical() >= 4 * workers;
  }

  void write_locate(KernelWriter& writer) const {
    const Index job = Index::variable("job", jobs(layer));
    const Size slices = ceil_div(layer.width, slice), last = tiles(layer) - 1;
    const bool by_tile = is_uneven() && !in_pairs();
    Coords place =
        unflatten(job, by_tile ? Sizes{tiles(layer), slices, layer.heads} : Sizes{layer.heads, slices, tiles(layer)});
    if (by_tile) std::swap(place[0], place[2]);
    const std::string tile =
        in_pairs() ? fmt::format("({0}) % 2 == 0 ? {1} - ({0}) / 2 : ({0}) / 2", place[2].text(), code_of(last))
                   : (Index(last) - place[2]).text();
    writer.extent("jobs", jobs(layer));
    writer.function("void locate(int job, int& head, int& tile, int& slice)");
    writer.code.line(fmt::format("head = {}, slice = {}, tile = {};", place[0].text(), place[1].text(), tile));
    writer.code.close();
  }

  void emit(Lowering& lowering) const {
    const std::array<Placement, 3> operands = layer.place(lowering);
    KernelWriter writer(lowering, "warpgroup_attention.cuh", "warpgroup_attention");
    write_map(writer, "queries", operands[0], 64 * groups, row_bytes(layer.depth));
    write_map(writer, "keys", operands[1], chunk, row_bytes(layer.depth));
    write_map(writer, "values", operands[2], chunk, row_bytes(slice));
    layer.write_constants(writer);
    crew.write_constants(writer);
    writer.divisor("heads", layer.heads_in_batch);
    const int64_t mask_run = layer.keys.is_multiple_of(2) ? 2 : 1;
    writer.constants({{"kSharingHeads", layer.group},
                      {"kChunk", chunk},
                      {"kSlice", slice},
                      {"kStages", stages},
                      {"kQueryStages", query_stages},
                      {"kWorkers", workers},
                      {"kOverlaps", overlaps},
                      {"kInPairs", in_pairs()},
                      {"kTakesTurns", takes_turns},
                      {"kKeyBytes", row_bytes(layer.depth)},
                      {"kValueBytes", row_bytes(slice)},
                      {"kMaskRun", mask_run},
                      {"kSkips", mask.skips},
                      {"kReadsMask", mask.reads},
                      {"kMaskHasRows", layer.mask_rows != 1},
                      {"kScaleKeepsOrder", keeps_order(layer)},
                      {"kSharedBytes", shared_bytes()}});
    write_locate(writer);
    AttentionLayer loaded = layer;
    if (!mask.reads) loaded.mask_rows = 0;
    loaded.write_mask(writer, mask_run);
    if (mask.skips) {
      layer.write_reach(writer, lowering);
    } else {
      writer.code.line("const MaskReach& reach(int, int) const;");
    }
    layer.write_finish(writer, slice, 4);
    writer.launch({.grid = {workers, 1, 1},
                   .threads = crew.threads(),
                   .shared_bytes = shared_bytes(),
                   .blocks_per_multiprocessor = crew.blocks},
                  name(), {layer.unit, 1});
  }

  /// Such a scale can wait until the exponential.
  static bool keeps_order(const AttentionLayer& layer) {
    return layer.unit->anchor->as<op::Attention>()->scale > 1e-30;
  }

  static void write_map(KernelWriter& writer, std::string_view member, const Placement& place, int64_t rows,
                        int64_t bytes) {
    const View& view = place.view;
    TensorMap map{.base = {.offset = 2 * view.offset},
                  .extents = {view.shape.rbegin(), view.shape.rend()},
                  .box = {bytes / 2, rows, 1, 1},
                  .swizzle_bytes = static_cast<int32_t>(bytes)};
    for (const int axis : {2, 1, 0})
      map.byte_strides.push_back(view.shape[axis].high() > 1 ? 2 * view.strides[axis] : 16);
    writer.tensor_map(member, place.buffer, std::move(map), Access::Read);
  }
};

/// The narrowest of the instruction's widths that covers `extent` in as few pieces as each of `most` would.
Shape covering_widths(int64_t extent, std::initializer_list<int64_t> most) {
  constexpr std::array<int64_t, 10> kWidths{16, 32, 48, 64, 80, 96, 112, 128, 192, 256};
  Shape widths;
  for (const int64_t limit : most) {
    const int64_t width = *std::ranges::lower_bound(kWidths, ceil_div(extent, ceil_div(extent, limit)));
    if (std::ranges::count(widths, width) == 0) widths.push_back(width);
  }
  return widths;
}

MaskUse use_of_mask(const Context& context, const AttentionLayer& layer) {
  MaskUse use{layer.is_worth_skipping(context.sizes), layer.is_masked() || !StreamedAttention::keeps_order(layer)};
  if (!layer.is_masked() || !StreamedAttention::keeps_order(layer)) return use;
  const auto known = known_reaches(context, layer.unit->anchor->inputs[3], layer.mask_shape(context.graph));
  if (known && (known->are_plain || use.skips)) use = {true, !known->are_plain, known->needed_share};
  return use;
}

void offer_warpgroup_attention(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const auto layer = AttentionLayer::of(context, context.units.all()[position]);
  if (!layer || !layer->suits_tensor_cores(context.device) || !has_warpgroups(context)) return;
  // The host writes the tensor maps, and one cannot be empty.
  for (const ValueId input : context.units.all()[position].anchor->inputs) {
    if (context.units.follows_measure(input)) return;
  }
  if (layer->keys.low() < 1 && layer->keys != layer->queries) return;
  const int64_t keys = std::max<int64_t>(context.sizes.most(layer->keys), 1);
  const MaskUse mask = use_of_mask(context, *layer);
  const int64_t most_groups = std::min<int64_t>(4, ceil_div(context.sizes.most(layer->queries), 64));
  for (const int64_t slice : covering_widths(layer->width, {128, 256})) {
    for (const int64_t chunk : covering_widths(keys, {32, 64, 96, 128})) {
      for (int64_t groups = 1; groups <= most_groups; ++groups) {
        for (const bool takes_turns : {false, true}) {
          StreamedAttention tile{*layer, mask, groups, chunk, slice, takes_turns};
          if ((takes_turns && (groups == 1 || keys <= 2 * chunk)) || !tile.complete(context)) continue;
          const auto estimate = [&](SymbolValues values) { return tile.microseconds(context.device, values); };
          candidates.push_back(
              {tile.name(), context.sizes.mean(estimate), [tile](Lowering& lowering) { tile.emit(lowering); }});
        }
      }
    }
  }
}

const RegisterTactic kWarpgroupAttention(offer_warpgroup_attention);

}  // namespace
}  // namespace pn::cuda
