// Attention on kernels/attention.cuh, for every GPU with tensor cores.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/tactics/attention_layer.h"
#include "cuda/tactics/constant_mask.h"

namespace pn::cuda {
namespace {

struct AttentionTile {
  int64_t row_warps, key_warps, keys_per_warp;
  int64_t slice;  // Columns of v for one block.

  [[nodiscard]] int64_t chunk() const { return key_warps * keys_per_warp; }

  /// `at` is the layer, or the layer at some sizes.
  [[nodiscard]] Geometry geometry(const AttentionLayer& shape, const AttentionLayer& at) const {
    const int64_t key_pitch = round_up(shape.depth, 16) + 8;
    const int64_t stages = shape.keys.high() > chunk() ? 2 : 1;
    const int64_t operands = 2 * (16 * row_warps * key_pitch + stages * chunk() * (key_pitch + slice + 8));
    return {.grid = {ceil_div(at.queries, 16 * row_warps), ceil_div(shape.width, slice), at.heads},
            .threads = 32 * row_warps * key_warps,
            .shared_bytes = std::max(operands, 4 * 16 * row_warps * key_warps * (slice + 8))};
  }

  [[nodiscard]] double microseconds(const AttentionLayer& shape, const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::attention;
    const AttentionLayer fixed = shape.at(values);
    const Geometry launch = geometry(shape, fixed);
    const int64_t keys = fixed.keys.number();
    const int64_t blocks =
        ceil_div((launch.grid[0] * launch.grid[1] * launch.grid[2]).number(), device.multiprocessors);
    const int64_t resident = std::clamp<int64_t>(
        std::min(device.shared_bytes_per_multiprocessor / (launch.shared_bytes + 1024), 512 / launch.threads), 1,
        blocks);
    const int64_t chunks = ceil_div(keys, chunk());
    const double load = 2.0 * keys * (shape.depth + slice) / kLoadedBytesPerCycle;
    const double one_key = (shape.depth + slice) * kProductCyclesPerKeyElement + kSoftmaxCyclesPerKey;
    const double one_warp = chunks * keys_per_warp * one_key + slice * kCyclesPerResultColumn;
    const double latency =
        kStartCycles + chunks * kCyclesPerChunk + key_warps * kCyclesPerJoinedWarp + kLoneWarpSlowdown * one_warp;
    const double cycles =
        ceil_div(blocks, resident) * latency + blocks * (load + one_warp * launch.threads / kThreadsAtOnce);
    return kLaunchMicroseconds + cycles / kCyclesPerMicrosecond;
  }
};

void write_flash_mask(KernelWriter& writer, Lowering& lowering, const AttentionLayer& shape,
                      const AttentionTile& tile) {
  const std::optional<Tensor> table =
      shape.is_masked() && shape.keys.is_number()
          ? mask_fragments(lowering.context(), shape.unit->anchor->inputs[3], shape.mask_shape(lowering.graph()),
                           round_up(shape.keys.number(), tile.chunk()))
          : std::nullopt;
  writer.constant("kHasFragments", table ? 1 : 0);
  if (!table) return shape.write_mask(writer, 1);
  const Shape& layout = table->shape();
  const Index head = Index::variable("head", shape.heads);
  const Coords coords{head / shape.heads_in_batch % layout[0],
                      head % shape.heads_in_batch % layout[1],
                      Index::variable(fmt::format("min(row_tile, {})", layout[2] - 1), layout[2]),
                      0,
                      0,
                      0};
  const std::string base = writer.pointer({}, lowering.add_constant(*table), DType::F16, Access::Read);
  writer.function("const f16* mask_fragments(int head, int row_tile)");
  writer.code.line(fmt::format("return {} + ({});", base, dot(coords, dense_strides(Sizes(layout))).text()));
  writer.code.close();
}

void emit_attention(Lowering& lowering, const AttentionLayer& shape, const AttentionTile& tile,
                    const std::string& name) {
  const std::array<Placement, 3> operands = shape.place(lowering);
  KernelWriter writer(lowering, "attention.cuh", "attention");
  const Geometry geometry = tile.geometry(shape, shape);
  const int64_t vector = 16 * tile.row_warps * tile.slice / 8 >= geometry.threads ? 8 : 4;
  shape.write_constants(writer);
  writer.constant("kRowWarps", tile.row_warps);
  writer.constant("kKeyWarps", tile.key_warps);
  writer.constant("kKeysPerWarp", tile.keys_per_warp);
  writer.constant("kSlice", tile.slice);
  writer.constant("kVector", vector);

  const Index head = Index::variable("head", shape.heads);
  const Size& heads = shape.heads_in_batch;
  constexpr std::array kNames{std::pair("queries", "query_stride"), std::pair("keys", "key_stride"),
                              std::pair("values", "value_stride")};
  for (size_t i = 0; i < 3; ++i) {
    const View& view = operands[i].view;
    const int64_t fixed_offset = view.offset.is_number() ? view.offset.number() : 0;
    const std::string base = writer.pointer({}, operands[i].buffer, shape.type, Access::Read, fixed_offset);
    writer.extent(kNames[i].second, view.shape[2] != 1 ? view.strides[2] : 0);
    writer.function(fmt::format("const Element* {}(int head)", kNames[i].first));
    writer.code.line(
        fmt::format("return {} + ({});", base,
                    (head / heads * view.strides[0] + head % heads / (i > 0 ? shape.group : 1) * view.strides[1] +
                     (view.offset - fixed_offset))
                        .text()));
    writer.code.close();
  }
  write_flash_mask(writer, lowering, shape, tile);
  const bool skips = shape.is_worth_skipping(lowering.context().sizes) && shape.keys.high() > tile.chunk();
  writer.constant("kIsMasked", shape.is_masked() ? 1 : 0);
  writer.constant("kSkips", skips ? 1 : 0);
  if (skips) shape.write_reach(writer, lowering);
  shape.write_finish(writer, tile.slice, vector);
  writer.launch(geometry, name, {shape.unit, 1});
}

void offer_attention(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const auto found = AttentionLayer::of(context, context.units.all()[position]);
  if (!found || !found->suits_tensor_cores(context.device) || found->depth > 256) return;
  const AttentionLayer& shape = *found;

  const int64_t keys = std::max<int64_t>(shape.keys.typical(), 1);
  const int64_t widest = round_up(ceil_div(shape.width, ceil_div(shape.width, 128)), 16);
  std::vector<int64_t> slices{widest};
  if (widest % 32 == 0) slices.push_back(widest / 2);
  for (const int64_t slice : slices) {
    for (const int64_t row_warps : {1, 2, 4, 8}) {
      for (const int64_t keys_per_warp : {16, 32, 48, 64, 80}) {
        // Either all keys at once, or a stream of chunks.
        const int64_t at_once = ceil_div(keys, keys_per_warp);
        const int64_t key_warps = at_once * row_warps <= 16 ? at_once : std::max<int64_t>(1, 4 / row_warps);
        if (key_warps != at_once && keys_per_warp != 32 && keys_per_warp != 64) continue;
        if (8 * row_warps >= context.sizes.most(shape.queries) && row_warps > 1) continue;
        if (keys_per_warp > 16 && ceil_div(keys, keys_per_warp - 16) == at_once) continue;
        const AttentionTile tile{row_warps, key_warps, keys_per_warp, slice};
        if (tile.geometry(shape, shape).shared_bytes > context.device.shared_bytes_per_block) continue;
        const std::string name = fmt::format("flash.{}x{}.k{}x{}", 16 * row_warps, slice, key_warps, keys_per_warp);
        const auto estimate = [&](SymbolValues values) { return tile.microseconds(shape, context.device, values); };
        candidates.push_back({name, context.sizes.mean(estimate),
                              [=](Lowering& lowering) { emit_attention(lowering, shape, tile, name); }});
      }
    }
  }
}

const RegisterTactic kAttention(offer_attention);

}  // namespace
}  // namespace pn::cuda
