#include <algorithm>

#include "base/parallel.h"
#include "cuda/runtime/packing/recipe.h"

namespace pn::cuda {
namespace {

template <class T>
void pack_line(const ProductPacking& layout, const Tensor& weights, int64_t line, Tensor& packed) {
  const int64_t per_row = layout.row_bytes / 16;
  const int64_t depth_stride = layout.is_convolution ? layout.taps : layout.channels;
  const int64_t channel_stride = layout.is_convolution ? layout.taps * layout.depth : 1;
  const T* from = reinterpret_cast<const T*>(weights.data());
  for (int64_t channel = 0; channel < layout.channels; ++channel) {
    // Lane t of a quad holds columns 2 t and 2 t + 1 of every eight.
    const int64_t within = channel % layout.vector;
    const int64_t lane = channel / layout.vector % 4;
    const int64_t column = channel - lane * layout.vector - within + within / 2 * 8 + lane * 2 + within % 2;
    const int64_t swizzle = column * layout.row_bytes / 128 % per_row;
    std::byte* row = packed.data() + line * layout.line_bytes() + column * layout.row_bytes;
    const int64_t own_first = channel % layout.bundle_channels / layout.group_channels * layout.depth;
    for (int64_t unit = 0; unit < per_row; ++unit) {
      const DepthRun run = layout.runs[line * per_row + unit];
      T* to = reinterpret_cast<T*>(row + (unit ^ swizzle) * 16);
      const int64_t first = run.first - own_first;
      for (int64_t i = std::max<int64_t>(0, -first); i < std::min(run.count, layout.depth - first); ++i) {
        to[i] = from[channel * channel_stride + (first + i) * depth_stride + run.tap];
        if constexpr (sizeof(T) == 4) {  // The tensor cores would truncate to TF32.
          if ((to[i] & 0x7fffffffU) < 0x7f7ff000U) to[i] = (to[i] + 0x1000U) & ~0x1fffU;
        }
      }
    }
  }
}

bool suits(const ProductPacking& layout, const Tensor& weights) {
  const int64_t size = size_of(weights.type());
  const auto is_inside = [&](const DepthRun& run) {
    return run.tap >= 0 && run.tap < layout.taps && run.first >= 0 && run.first <= kMaxElements &&
           run.count <= 16 / size;
  };
  return size <= 4 && weights.count() == element_count({layout.channels, layout.depth, layout.taps}) &&
         (layout.is_convolution || layout.taps == 1) && layout.group_channels > 0 && layout.bundle_channels > 0 &&
         (layout.vector == 2 || layout.vector == 4 || layout.vector == 8 || layout.vector == 16) &&
         (layout.row_bytes == 32 || layout.row_bytes == 64 || layout.row_bytes == 128) &&
         std::ranges::all_of(layout.runs, is_inside);
}

}  // namespace

Tensor Recipe::pack(const ProductPacking& layout) const {
  Reader::require(sources.size() == 1 && suits(layout, sources[0]));
  const Tensor& weights = sources[0];
  const int64_t lines = layout.lines();
  Tensor packed(DType::U8, {layout.bytes()});
  const int size = size_of(weights.type());
  const auto pack_one = size == 1 ? pack_line<uint8_t> : size == 2 ? pack_line<uint16_t> : pack_line<uint32_t>;
  // Small layers are not worth a thread.
  const int64_t tasks = std::min(weights.count() / 100000 + 1, lines);
  parallel_for(tasks, [&](int64_t task) {
    for (int64_t line = task * lines / tasks; line < (task + 1) * lines / tasks; ++line) {
      pack_one(layout, weights, line, packed);
    }
  });
  return packed;
}

}  // namespace pn::cuda
