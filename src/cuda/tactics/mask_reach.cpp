#include "cuda/tactics/mask_reach.h"

#include <algorithm>

#include "base/parallel.h"
#include "cuda/tactics/constant_mask.h"

namespace pn::cuda {
namespace {

/// The layout of a MaskReach, in words of 32 bits.
constexpr int64_t kNeededAt = 0, kClearAt = 2, kPlainAt = 4, kRowsAt = 6, kReachWords = kRowsAt + 2 * 64;

BufferId launch_mask_reach(Lowering& lowering, ValueId mask, const Sizes& shape) {
  const Value& value = lowering.graph()[mask];
  const Size tiles = ceil_div(shape[2], 64);
  const BufferId reaches = lowering.add_scratch(4 * kReachWords * shape[0] * shape[1] * tiles);
  KernelWriter writer(lowering, "mask_reach.cuh", "mask_reach");
  writer.pointer("reaches", reaches, DType::I32, Access::Write);
  writer.extent("rows", shape[2]);
  writer.extent("tiles", tiles);
  writer.extent("keys", shape[3]);
  writer.function("float mask(int matrix, int row, int key)");
  Coords coords = unflatten(Index::variable("matrix", shape[0] * shape[1]), {shape[0], shape[1]});
  coords.insert(coords.end(), {Index::variable("row", shape[2]), Index::variable("key", shape[3])});
  writer.code.line(fmt::format("return {};", writer.read_broadcast(mask, {coords})[0]));
  writer.code.close();
  writer.launch(
      {.grid = {tiles, shape[0] * shape[1], 1}, .threads = shape[2] != 1 ? 1024 : 32, .shared_bytes = 768},
      {.name = "reach of " + value.name, .tactic = "reach", .bytes = value.count().typical() * size_of(value.type)});
  return reaches;
}

/// As the kernel does.
void find_reach(std::span<const float> mask, int32_t keys, std::span<int32_t> reach) {
  constexpr float kHidden = -1e30F, kSeen = -1e20F;
  const auto range_where = [&](std::span<const float> row, const auto& holds) {
    return std::pair<int32_t, int32_t>(std::ranges::find_if(row, holds) - row.begin(),
                                       row.rend() - std::find_if(row.rbegin(), row.rend(), holds));
  };
  std::ranges::copy(std::array{keys, 0, 0, keys, 1}, reach.begin());
  for (int64_t index = 0; index * keys < std::ssize(mask); ++index) {
    const std::span<const float> row = mask.subspan(index * keys, keys);
    auto zero = range_where(row, [](float term) { return term == 0; });
    auto shown = range_where(row, [](float term) { return !(term <= kHidden); });
    if (std::ranges::none_of(row, [](float term) { return term > kSeen; })) shown = {0, keys};
    if (std::ranges::count(row, 0.0F) != zero.second - zero.first) zero = {keys, 0};
    std::tie(reach[kRowsAt + 2 * index], reach[kRowsAt + 2 * index + 1]) = zero;
    reach[kNeededAt] = std::min(reach[kNeededAt], shown.first);
    reach[kNeededAt + 1] = std::max(reach[kNeededAt + 1], shown.second);
    reach[kClearAt] = std::max(reach[kClearAt], zero.first);
    reach[kClearAt + 1] = std::min(reach[kClearAt + 1], zero.second);
    reach[kPlainAt] &= zero == shown ? 1 : 0;
  }
}

Tensor find_reaches(const ConstantMask& mask, const Shape& shape) {
  const int64_t tiles = ceil_div(shape[2], 64);
  Tensor table(DType::I32, {shape[0] * shape[1] * tiles, kReachWords});
  parallel_for(table.shape()[0], [&](int64_t i) {
    const Tensor part = mask.rows(i / tiles / shape[1], i / tiles % shape[1], i % tiles * 64,
                                  std::min<int64_t>(64, shape[2] - i % tiles * 64), shape[3]);
    find_reach(part.as<float>(), int32_t(shape[3]), table.as<int32_t>().subspan(i * kReachWords, kReachWords));
  });
  return table;
}

}  // namespace

std::optional<KnownReaches> known_reaches(const Context& context, ValueId mask, const Sizes& shape) {
  const std::optional<ConstantMask> constant = ConstantMask::of(context, mask);
  if (!shape.are_numbers() || shape.count() == 0 || !constant) return std::nullopt;
  const Shape extents = shape.numbers();
  KnownReaches known{
      constant->remembered("reaches " + shape_text(extents), [&] { return find_reaches(*constant, extents); }), true,
      0};
  const std::span<const int32_t> words = known.table.as<int32_t>();
  for (size_t at = 0; at < words.size(); at += kReachWords) {
    known.are_plain = known.are_plain && words[at + kPlainAt] != 0;
    known.needed_share +=
        double(words[at + kNeededAt + 1] - words[at + kNeededAt]) / double(extents[3] * known.table.shape()[0]);
  }
  return known;
}

BufferId require_reaches(Lowering& lowering, ValueId mask, const Sizes& shape) {
  return lowering.derived(mask, fmt::format("reach {}", shape[3].key()), [&] {
    const std::optional<KnownReaches> known = known_reaches(lowering.context(), mask, shape);
    return known ? lowering.add_constant(known->table) : launch_mask_reach(lowering, mask, shape);
  });
}

}  // namespace pn::cuda
