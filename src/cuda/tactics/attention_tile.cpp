#include "cuda/tactics/attention_tile.h"

#include <algorithm>

#include "cuda/lower/rates.h"

namespace pn::cuda {

std::string AttentionTile::name(std::string_view family) const {
  return fmt::format("{}.{}x{}.k{}x{}", family, 16 * row_warps, slice, key_warps, keys_per_warp);
}

Geometry AttentionTile::geometry(const AttentionSizes& layer, const AttentionSizes& at) const {
  const int64_t key_pitch = round_up(layer.depth, 16) + 8;
  const int64_t stages = layer.keys.high() > chunk() ? 2 : 1;
  const int64_t operands = 2 * (16 * row_warps * key_pitch + stages * chunk() * (key_pitch + slice + 8));
  return {.grid = {ceil_div(at.queries, 16 * row_warps), ceil_div(layer.width, slice), at.heads},
          .threads = 32 * row_warps * key_warps,
          .shared_bytes = std::max(operands, 4 * 16 * row_warps * key_warps * (slice + 8))};
}

double AttentionTile::microseconds(const AttentionSizes& layer, const DeviceFacts& device, SymbolValues values,
                                   double further_cycles) const {
  using namespace rates::attention;
  const AttentionSizes fixed = layer.at(values);
  const Geometry launch = geometry(layer, fixed);
  const int64_t keys = fixed.keys.number();
  const int64_t blocks = ceil_div((launch.grid[0] * launch.grid[1] * launch.grid[2]).number(), device.multiprocessors);
  const int64_t resident = std::clamp<int64_t>(
      std::min(device.shared_bytes_per_multiprocessor / (launch.shared_bytes + 1024), 512 / launch.threads), 1, blocks);
  const int64_t chunks = ceil_div(keys, chunk());
  const double load = 2.0 * keys * (layer.depth + slice) / kLoadedBytesPerCycle;
  const double one_key = (layer.depth + slice) * kProductCyclesPerKeyElement + kSoftmaxCyclesPerKey + further_cycles;
  const double one_warp = chunks * keys_per_warp * one_key + slice * kCyclesPerResultColumn;
  const double latency =
      kStartCycles + chunks * kCyclesPerChunk + key_warps * kCyclesPerJoinedWarp + kLoneWarpSlowdown * one_warp;
  const double cycles =
      ceil_div(blocks, resident) * latency + blocks * (load + one_warp * launch.threads / kThreadsAtOnce);
  return kLaunchMicroseconds + cycles / kCyclesPerMicrosecond;
}

void AttentionTile::write_constants(KernelWriter& writer) const {
  writer.constants({{"kRowWarps", row_warps},
                    {"kKeyWarps", key_warps},
                    {"kKeysPerWarp", keys_per_warp},
                    {"kSlice", slice},
                    {"kVector", vector()}});
}

std::vector<AttentionTile> attention_tiles(const AttentionSizes& layer, const SizeClass& sizes) {
  if (layer.depth > 256) return {};
  const int64_t keys = std::max<int64_t>(layer.keys.typical(), 1);
  const int64_t widest = round_up(ceil_div(layer.width, ceil_div(layer.width, 128)), 16);
  std::vector<int64_t> slices{widest};
  if (widest % 32 == 0) slices.push_back(widest / 2);
  std::vector<AttentionTile> tiles;
  for (const int64_t slice : slices) {
    for (const int64_t row_warps : {1, 2, 4, 8}) {
      for (const int64_t keys_per_warp : {16, 32, 48, 64, 80}) {
        // Either all keys at once, or a stream of chunks.
        const int64_t at_once = ceil_div(keys, keys_per_warp);
        const int64_t key_warps = at_once * row_warps <= 16 ? at_once : std::max<int64_t>(1, 4 / row_warps);
        if (key_warps != at_once && keys_per_warp != 32 && keys_per_warp != 64) continue;
        if (8 * row_warps >= sizes.most(layer.queries) && row_warps > 1) continue;
        if (keys_per_warp > 16 && ceil_div(keys, keys_per_warp - 16) == at_once) continue;
        tiles.push_back({row_warps, key_warps, keys_per_warp, slice});
      }
    }
  }
  return tiles;
}

void write_operand(KernelWriter& writer, size_t operand, const Placement& place, DType type, const Index& start) {
  constexpr std::array kNames{std::pair("queries", "query_stride"), std::pair("keys", "key_stride"),
                              std::pair("values", "value_stride")};
  const View& view = place.view;
  const int64_t fixed_offset = view.offset.is_number() ? view.offset.number() : 0;
  const std::string base = writer.pointer({}, place.buffer, type, Access::Read, fixed_offset);
  writer.extent(kNames[operand].second, view.shape.end()[-2] != 1 ? view.strides.end()[-2] : 0);
  writer.function(fmt::format("const Element* {}(int head)", kNames[operand].first));
  writer.code.line(fmt::format("return {} + ({});", base, (start + (view.offset - fixed_offset)).text()));
  writer.code.close();
}

}  // namespace pn::cuda
