// Attention on kernels/warpgroup_attention.cuh, for Hopper.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/tactics/attention_layer.h"
#include "cuda/tactics/warpgroup_tiles.h"

namespace pn::cuda {
namespace {

struct StreamedAttention {
  AttentionLayer layer;
  int64_t groups, chunk, slice;  // Warpgroups; keys at a time; columns of v for one block.
  bool skips;

  [[nodiscard]] static int64_t row_bytes(int64_t columns) { return columns <= 32 ? 64 : 128; }
  [[nodiscard]] static int64_t padded_bytes(int64_t columns) { return round_up(2 * columns, row_bytes(columns)); }
  [[nodiscard]] int64_t stage_bytes() const { return chunk * (padded_bytes(layer.depth) + padded_bytes(slice)); }
  [[nodiscard]] int64_t stages() const {
    return std::min<int64_t>(ceil_div(layer.keys.high(), chunk), stage_bytes() <= 16384 ? 3 : 2);
  }
  [[nodiscard]] int64_t shared_bytes() const {
    return 64 * groups * padded_bytes(layer.depth) + stages() * (stage_bytes() + 24);
  }
  [[nodiscard]] std::array<Size, 3> grid(const AttentionLayer& at) const {
    return {ceil_div(at.queries, 64 * groups), ceil_div(at.width, slice), at.heads};
  }
  [[nodiscard]] std::string name() const { return fmt::format("flashgroup.{}x{}.k{}", 64 * groups, slice, chunk); }

  /// The blocks that fit a multiprocessor.
  [[nodiscard]] int64_t resident(const DeviceFacts& device) const {
    const int64_t registers = round_up(chunk / 2 + slice / 2 + (layer.is_masked() ? 48 : 32), 8);
    if (registers > 255 || shared_bytes() > device.shared_bytes_per_block) return 0;
    return std::min(512 / registers / groups, device.shared_bytes_per_multiprocessor / (shared_bytes() + 1024));
  }

  [[nodiscard]] double microseconds(const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::warpgroup_attention;
    const AttentionLayer fixed = layer.at(values);
    const auto [tiles, slices, heads] = grid(fixed);
    const int64_t blocks = ceil_div((tiles * slices * heads).number(), device.multiprocessors);
    const int64_t chunks = ceil_div(fixed.keys.number(), chunk);
    // Cycles of one multiprocessor, for one chunk of one warpgroup.
    const int64_t key_elements = round_up(layer.depth, 16) * std::max(chunk, 32 + chunk / 2) + chunk * slice;
    const double products = double(key_elements) / kKeyElementsPerCycle;
    const double masking = layer.mask_rows.high() > 1 ? kFullMaskCyclesPerKey
                           : layer.is_masked()        ? kRowMaskCyclesPerKey
                                                      : 0;
    const double softmax = double(chunk) * (kSoftmaxCyclesPerKey + masking) + kSoftmaxCyclesPerChunk;
    // Rows that straddle sectors load slowly.
    const double loads =
        double(stage_bytes()) / (layer.depth % 16 == 0 ? kLoadedBytesPerCycle : kStraddlingBytesPerCycle);
    const double busy =
        std::max(groups * (std::max(products, softmax) + kExposedInChunk * std::min(products, softmax)), loads);
    const double work = double(blocks) * (double(chunks) * busy + double(groups * slice) * kCyclesPerResultColumn);
    const auto waves = double(ceil_div(blocks, resident(device)));
    const double latency =
        waves * (kStartCycles + double(chunks) * (products + kExposedSoftmax * softmax + kLatencyCyclesPerChunk));
    return kLaunchMicroseconds +
           (std::max(work, latency) + kExposedLatency * std::min(work, latency)) / kCyclesPerMicrosecond;
  }

  void emit(Lowering& lowering) const {
    const std::array<Placement, 3> operands = layer.place(lowering);
    KernelWriter writer(lowering, "warpgroup_attention.cuh", "warpgroup_attention");
    write_map(writer, "queries", operands[0], 64 * groups, row_bytes(layer.depth));
    write_map(writer, "keys", operands[1], chunk, row_bytes(layer.depth));
    write_map(writer, "values", operands[2], chunk, row_bytes(slice));
    layer.write_constants(writer);
    writer.divisor("heads", layer.heads_in_batch);
    const int64_t mask_run = layer.keys.is_multiple_of(2) ? 2 : 1;
    // A scale that keeps the scores' order can wait until the exponential.
    const bool scales_first = layer.is_masked() || !(layer.unit->anchor->as<op::Attention>()->scale > 1e-30);
    for (const auto& [constant, value] :
         std::initializer_list<std::pair<const char*, int64_t>>{{"kGroups", groups},
                                                                {"kSharingHeads", layer.group},
                                                                {"kChunk", chunk},
                                                                {"kSlice", slice},
                                                                {"kStages", stages()},
                                                                {"kKeyBytes", row_bytes(layer.depth)},
                                                                {"kValueBytes", row_bytes(slice)},
                                                                {"kMaskRun", mask_run},
                                                                {"kSkips", skips},
                                                                {"kScalesFirst", scales_first},
                                                                {"kSharedBytes", shared_bytes()}}) {
      writer.constant(constant, value);
    }
    layer.write_mask(writer, mask_run);
    if (skips) layer.write_reach(writer, lowering);
    layer.write_finish(writer, slice, 4);
    writer.launch({.grid = grid(layer),
                   .threads = 128 * groups,
                   .shared_bytes = shared_bytes(),
                   .blocks_per_multiprocessor = resident(lowering.context().device)},
                  name(), {layer.unit, 1});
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

void offer_warpgroup_attention(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const auto layer = AttentionLayer::of(context, context.units.all()[position]);
  if (!layer || !layer->suits_tensor_cores(context.device) || !has_warpgroups(context)) return;
  // The host writes the tensor maps, and one cannot be empty.
  for (const ValueId input : context.units.all()[position].anchor->inputs) {
    if (context.units.follows_measure(input)) return;
  }
  if (layer->keys.low() < 1 && layer->keys != layer->queries) return;
  const int64_t keys = std::max<int64_t>(context.sizes.most(layer->keys), 1);
  const bool skips = layer->is_worth_skipping(context.sizes);
  for (const int64_t slice : covering_widths(layer->width, {128, 256})) {
    for (const int64_t chunk : covering_widths(keys, {32, 64, 96, 128})) {
      for (int64_t groups = 1; groups <= std::min<int64_t>(4, ceil_div(context.sizes.most(layer->queries), 64));
           ++groups) {
        const StreamedAttention tile{*layer, groups, chunk, slice, skips};
        if (tile.resident(context.device) == 0) continue;
        const auto estimate = [&](SymbolValues values) { return tile.microseconds(context.device, values); };
        candidates.push_back(
            {tile.name(), context.sizes.mean(estimate), [tile](Lowering& lowering) { tile.emit(lowering); }});
      }
    }
  }
}

const RegisterTactic kWarpgroupAttention(offer_warpgroup_attention);

}  // namespace
}  // namespace pn::cuda
