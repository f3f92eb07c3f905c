// The tiles of kernels/thin_product.cuh, and how long each should take.
#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"
#include "cuda/tactics/thin/layer.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostThinRows = 16;
constexpr int64_t kMostStagedTurns = 4;

double estimate_thin_tile(const ThinLayer& layer, const ThinTile& tile, const DeviceFacts& device, int64_t rows) {
  using namespace rates::thin;
  const int64_t row_tiles = ceil_div(std::max<int64_t>(rows, 1), tile.rows);
  const int64_t turns = ceil_div(tile.column_tiles(layer), tile.blocks);
  const int64_t blocks = ceil_div(tile.blocks * row_tiles, device.multiprocessors);
  const auto waves = double(ceil_div(blocks, tile.resident()));
  const auto rounds = double(turns * ceil_div(tile.steps(layer), tile.ahead(layer)));
  const double latency = waves * ((rounds - 1) * kMicrosecondsPerRound + kMicrosecondsPerBlock) +
                         double(turns * tile.steps(layer)) * kMicrosecondsPerStep;
  const auto steps = double(blocks * turns * tile.column_warps * tile.depth_warps * tile.steps(layer));
  const double issuing = steps * 128 / double(layer.weight_bits()) *
                         (double(layer.matrices() * tile.slabs) + double(ceil_div(tile.rows, 8))) *
                         kMicrosecondsPerDepth;
  const double memory =
      double(layer.weight_bytes()) * 100 / (kBytesPerMicrosecond * device.multiprocessors * device.pace.memory);
  return kLaunchMicroseconds + std::max({latency, issuing, memory}) + kExposed * (latency + issuing);
}

/// Whether a lane can read the product's input where it lies.
bool is_stored_for(const Context& context, const ThinLayer& layer) {
  ValueId value = layer.units.front().anchor->inputs[0];
  const Node* node = nullptr;
  while ((node = context.units.lazy(value)) && is_view(node->op)) value = node->inputs[0];
  return !layer.normalizes && node == nullptr && context.graph[value].type == layer.type;
}

std::vector<ThinTile> thin_tiles(const Context& context, const ThinLayer& layer) {
  const Size bounded = context.sizes.bounded(layer.rows);
  const int64_t most = bounded.high() <= kMostThinRows ? bounded.high() : context.sizes.most(layer.rows);
  if (most > kMostThinRows && !layer.packed) return {};
  const auto rows = std::min<int64_t>(std::bit_ceil<uint64_t>(most), layer.uses_tensor_cores() ? 64 : 4);
  std::vector<ThinTile> tiles;
  if (rows > kMostThinRows) {
    const int64_t slabs = 2 / layer.matrices();
    tiles = {{32, slabs, 4, 2}, {32, 1, 1, 8}, {32, 1, 2, 4}, {rows, slabs, 8, 1}};
  } else {
    tiles = {{rows, 1, 1, 16}, {rows, 1, 1, 8}, {rows, 1, 1, 4}, {rows, 1, 2, 4}, {rows, 1, 4, 2}, {rows, 1, 8, 1}};
  }
  for (ThinTile& tile : tiles) {
    const bool can_stage = most <= kMostThinRows && layer.depth / 8 * tile.rows <= kMostStagedTurns * tile.threads();
    tile.stages = can_stage && !is_stored_for(context, layer);
    tile.blocks = tile.column_tiles(layer);
    const int64_t at_once = context.device.multiprocessors * tile.resident();
    if (most <= kMostThinRows) tile.blocks = ceil_div(tile.blocks, ceil_div(tile.blocks, at_once));
  }
  std::erase_if(tiles, [&](const ThinTile& tile) {
    return (layer.normalizes && !tile.stages) || tile.shared_bytes(layer) > context.device.shared_bytes_per_block ||
           (tile.depth_warps > 2 && layer.depth * layer.weight_bits() / 8 <= 32 * tile.depth_warps);
  });
  return tiles;
}

void offer_thin_product(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  for (const ThinLayer& layer : ThinLayer::starting_at(context, position)) {
    for (const ThinTile& tile : thin_tiles(context, layer)) {
      const double copying =
          tile.stages || is_stored_for(context, layer) ? 0 : streaming_microseconds(context.device, 0);
      const double time = context.sizes.mean(
          [&](SymbolValues values) { return estimate_thin_tile(layer, tile, context.device, layer.rows.at(values)); });
      candidates.push_back({tile.name(layer), time + copying,
                            [=](Lowering& lowering) { emit_thin_product(lowering, layer, tile); },
                            std::ssize(layer.units)});
    }
  }
}

const RegisterTactic kThinProduct(offer_thin_product);

}  // namespace

int64_t ThinTile::resident() const { return rows > kMostThinRows ? 1 : 512 / threads(); }

int64_t ThinTile::ahead(const ThinLayer& layer) const {
  const int64_t most = std::max<int64_t>((rows > kMostThinRows ? 4 : 8) / (layer.matrices() * slabs), 1);
  return ceil_div(steps(layer), ceil_div(steps(layer), most));
}

}  // namespace pn::cuda
