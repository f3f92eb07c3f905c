#include "cuda/runtime/schedule_sizes.h"

#include <algorithm>
#include <bit>

namespace pn::cuda {
namespace {

template <class T>
std::array<T, 5> axes_as(const Shape& values, T absent = 0) {
  std::array<T, 5> axes;
  axes.fill(absent);
  std::copy_n(values.begin(), std::min(values.size(), axes.size()), axes.begin());
  return axes;
}

using MapAxes = std::array<cuuint64_t, 5>;

void encode_tensor_map(const TensorMap& recipe, void* base, const MapAxes& extents, const MapAxes& strides,
                       CUtensorMap& map) {
  const auto type = recipe.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : recipe.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const auto swizzle = recipe.swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : recipe.swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : recipe.swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                    : CU_TENSOR_MAP_SWIZZLE_NONE;
  const auto rank = static_cast<cuuint32_t>(recipe.extents.size());
  const auto box = axes_as<cuuint32_t>(recipe.box);
  const auto steps = axes_as<cuuint32_t>(recipe.element_strides, 1);
  if (recipe.lower_corner.empty()) {
    check(driver().cuTensorMapEncodeTiled(&map, type, rank, base, extents.data(), strides.data(), box.data(),
                                          steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a tensor");
    return;
  }
  check(driver().cuTensorMapEncodeIm2col(
            &map, type, rank, base, extents.data(), strides.data(), axes_as<int>(recipe.lower_corner).data(),
            axes_as<int>(recipe.upper_corner).data(), box[0], box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a convolution's input");
}

/// As kernels/sizes.cuh defines them.
int32_t word_of(int64_t value, SizeWord::Form form) {
  if (form == SizeWord::Form::Value) return static_cast<int32_t>(value);
  const auto divisor = static_cast<uint64_t>(std::clamp<int64_t>(value, 1, INT32_MAX));
  const auto shift = static_cast<int32_t>(std::bit_width(divisor - 1));
  return form == SizeWord::Form::Shift ? shift
                                       : static_cast<int32_t>(((uint64_t{1} << (31 + shift)) + divisor - 1) / divisor);
}

}  // namespace

void encode_fixed_map(const TensorMap& recipe, void* base, CUtensorMap& map) {
  encode_tensor_map(recipe, base, axes_as<cuuint64_t>(recipe.extents.numbers()),
                    axes_as<cuuint64_t>(recipe.byte_strides.numbers()), map);
}

ScheduleSizes::ScheduleSizes(const Schedule& schedule) : schedule_(schedule), counts_(places_of(schedule.counts)) {
  for (const SizeWord& word : schedule.words) words_.push_back(formulas_.add(word.size));
  for (const ArenaBuffer& buffer : schedule.buffers) buffers_.push_back(formulas_.add(buffer.bytes));
  for (const Launch& launch : schedule.launches) {
    for (const Argument& argument : launch.arguments) {
      const auto* map = std::get_if<TensorMap>(&argument);
      if (map == nullptr || map->is_fixed()) continue;
      map_offsets_[map] = words_offset();
      maps_.push_back({map, formulas_.add(map->base.offset), places_of(map->extents), places_of(map->byte_strides)});
    }
  }
}

std::vector<int32_t> ScheduleSizes::places_of(const Sizes& sizes) {
  std::vector<int32_t> places(sizes.size());
  std::ranges::transform(sizes, places.begin(), [&](const Size& size) { return formulas_.add(size); });
  return places;
}

void ScheduleSizes::evaluate(SymbolValues symbols, Values& values) const {
  formulas_.evaluate(symbols, values);
  for (const int32_t count : counts_) {
    if (values[count] <= kMostIndexed) continue;
    fail("At these shapes a tensor has {} elements, and the CUDA back end indexes at most {}. Use a smaller batch.",
         values[count], kMostIndexed);
  }
}

void ScheduleSizes::fill(const Values& values, const std::function<std::byte*(const Pointer&)>& start_of,
                         CUtensorMap* table) const {
  for (const OpenMap& map : maps_) {
    MapAxes extents{};
    MapAxes strides{};
    bool is_empty = false;
    for (size_t axis = 0; axis < map.extents.size(); ++axis) {
      is_empty |= values[map.extents[axis]] <= 0;
      extents[axis] = values[map.extents[axis]];
      if (axis > 0) strides[axis - 1] = values[map.byte_strides[axis - 1]];
    }
    // The driver refuses an empty tensor, and no block has any work in one.
    if (!is_empty)
      encode_tensor_map(*map.recipe, start_of(map.recipe->base) + values[map.offset], extents, strides, *table);
    ++table;
  }
  auto* words = reinterpret_cast<int32_t*>(table);
  for (size_t i = 0; i < words_.size(); ++i) words[i] = word_of(values[words_[i]], schedule_.words[i].form);
}

}  // namespace pn::cuda
