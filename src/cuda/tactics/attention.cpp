// Attention on the tensor cores, for FP16 and BF16.
#include <algorithm>

#include "cuda/lower/tactic.h"

namespace pn::cuda {
namespace {

struct AttentionShape {
  int64_t heads, queries, keys, depth, width;  // Heads over the whole batch.
};

struct AttentionTile {
  int64_t row_warps, key_warps, keys_per_warp;
  int64_t slice;  // Columns of v for one block.

  [[nodiscard]] int64_t chunk() const { return key_warps * keys_per_warp; }

  [[nodiscard]] Geometry geometry(const AttentionShape& shape) const {
    const int64_t key_pitch = round_up(shape.depth, 16) + 8;
    const int64_t stages = shape.keys > chunk() ? 2 : 1;
    const int64_t operands = 2 * (16 * row_warps * key_pitch + stages * chunk() * (key_pitch + slice + 8));
    return {.grid = {ceil_div(shape.queries, 16 * row_warps), ceil_div(shape.width, slice), shape.heads},
            .threads = 32 * row_warps * key_warps,
            .shared_bytes = std::max(operands, 4 * 16 * row_warps * key_warps * (slice + 8))};
  }

  [[nodiscard]] double microseconds(const AttentionShape& shape, const DeviceFacts& device) const {
    const Geometry launch = geometry(shape);
    const int64_t blocks = ceil_div(launch.grid[0] * launch.grid[1] * launch.grid[2], device.multiprocessors);
    const int64_t resident = std::clamp<int64_t>(
        std::min(device.shared_bytes_per_multiprocessor / (launch.shared_bytes + 1024), 512 / launch.threads), 1,
        blocks);
    const int64_t chunks = ceil_div(shape.keys, chunk());
    const double load = 2.0 * shape.keys * (shape.depth + slice) / 40;
    const double one_warp = chunks * keys_per_warp * (0.14 * (shape.depth + slice) + 5) + 4.0 * slice;
    const double latency = 900 + 300.0 * chunks + 25.0 * key_warps + 1.5 * one_warp;
    const double cycles = ceil_div(blocks, resident) * latency + blocks * (load + one_warp * launch.threads / 128 / 2);
    return kLaunchMicroseconds + cycles / 2500;
  }
};

void emit_attention(Lowering& lowering, const Unit& unit, const AttentionShape& shape, const AttentionTile& tile,
                    const std::string& name) {
  const Graph& graph = lowering.graph();
  const Node& node = *unit.anchor;
  const DType type = graph[node.inputs[1]].type;
  const int64_t heads = graph[unit.result].shape[1];
  const Shape token_major{0, 2, 1, 3};
  std::array<Placement, 3> operands;
  for (size_t i = 0; i < 3; ++i) operands[i] = lowering.require_aligned(node.inputs[i], token_major, type);
  lowering.allocate(unit.result, token_major);

  KernelWriter writer(lowering, "attention.cuh", "attention");
  const Geometry geometry = tile.geometry(shape);
  const int64_t vector = 16 * tile.row_warps * tile.slice / 8 >= geometry.threads ? 8 : 4;
  writer.alias("Element", type);
  writer.constant("kQueries", shape.queries);
  writer.constant("kKeys", shape.keys);
  writer.constant("kDepth", shape.depth);
  writer.constant("kWidth", shape.width);
  writer.constant("kRowWarps", tile.row_warps);
  writer.constant("kKeyWarps", tile.key_warps);
  writer.constant("kKeysPerWarp", tile.keys_per_warp);
  writer.constant("kSlice", tile.slice);
  writer.constant("kVector", vector);
  const auto returns = [&](std::string_view signature, const std::function<std::string()>& value) {
    writer.function(signature);
    writer.code.line(fmt::format("return {};", value()));
    writer.code.close();
  };
  returns("float scale()", [&] { return literal(node.as<op::Attention>()->scale, DType::F32); });

  const Index head = Index::variable("head", shape.heads);
  const Index row = Index::variable("row", shape.queries);
  constexpr std::array kNames{std::pair("queries", "kQueryStride"), std::pair("keys", "kKeyStride"),
                              std::pair("values", "kValueStride")};
  for (size_t i = 0; i < 3; ++i) {
    const View& view = operands[i].view;
    const std::string base = writer.pointer({}, operands[i].buffer, type, Access::Read, view.offset);
    writer.constant(kNames[i].second, view.shape[2] > 1 ? view.strides[2] : 0);
    returns(fmt::format("const Element* {}(int head)", kNames[i].first), [&] {
      return fmt::format("{} + {}", base, (head / heads * view.strides[0] + head % heads * view.strides[1]).text());
    });
  }

  returns("float mask(int head, int row, int key)", [&] {
    if (node.inputs.size() < 4) return std::string("-0.0F");
    const Shape& extents = graph[node.inputs[3]].shape;
    Coords coords{head / heads, head % heads, row, Index::variable("key", shape.keys)};
    coords.erase(coords.begin(), coords.end() - std::ssize(extents));
    for (size_t axis = 0; axis < extents.size(); ++axis) coords[axis] = extents[axis] > 1 ? coords[axis] : 0;
    return writer.read(node.inputs[3], {coords})[0];
  });

  writer.function("void finish(int head, int row, int vector, const Vec<float, kVector>& result)");
  const Index column = Index::variable("vector", round_up(shape.width, tile.slice) / vector) * vector;
  writer.within(column, vector, shape.width, [&](const Index& first, int64_t count) {
    writer.finish(unit, lanes_along({head / heads, head % heads, row, first}, 3, count), elements_of("result", count));
  });
  writer.code.close();
  writer.launch(geometry, name, {&unit, 1});
}

void offer_attention(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::Attention>()) return;
  const Value& keys = context.graph[unit.anchor->inputs[1]];
  const Shape& result = context.graph[unit.result].shape;
  const AttentionShape shape{result[0] * result[1], result[2], keys.shape[2], keys.shape[3], result[3]};
  if (keys.type != DType::F16 && (keys.type != DType::BF16 || context.device.capability < 80)) return;
  if (shape.keys == 0 || shape.depth == 0 || shape.depth > 256 || shape.heads > 65535) return;

  const int64_t widest = round_up(ceil_div(shape.width, ceil_div(shape.width, 128)), 16);
  std::vector<int64_t> slices{widest};
  if (widest % 32 == 0) slices.push_back(widest / 2);
  for (const int64_t slice : slices) {
    for (const int64_t row_warps : {1, 2, 4, 8}) {
      for (const int64_t keys_per_warp : {16, 32, 48, 64, 80}) {
        // Either all keys at once, or a stream of chunks.
        const int64_t at_once = ceil_div(shape.keys, keys_per_warp);
        const int64_t key_warps = at_once * row_warps <= 16 ? at_once : std::max<int64_t>(1, 4 / row_warps);
        if (key_warps != at_once && keys_per_warp != 32 && keys_per_warp != 64) continue;
        if (8 * row_warps >= shape.queries && row_warps > 1) continue;
        if (keys_per_warp > 16 && ceil_div(shape.keys, keys_per_warp - 16) == at_once) continue;
        const AttentionTile tile{row_warps, key_warps, keys_per_warp, slice};
        if (tile.geometry(shape).shared_bytes > context.device.shared_bytes_per_block) continue;
        const std::string name = fmt::format("flash.{}x{}.k{}x{}", 16 * row_warps, slice, key_warps, keys_per_warp);
        candidates.push_back({name, tile.microseconds(shape, context.device),
                              [=, &unit](Lowering& lowering) { emit_attention(lowering, unit, shape, tile, name); }});
      }
    }
  }
}

const RegisterTactic kAttention(offer_attention);

}  // namespace
}  // namespace pn::cuda
