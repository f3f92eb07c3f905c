#include "cuda/lower/sweep.h"

#include <numeric>

namespace pn::cuda {

Sweep::Sweep(Sizes shape, Shape order, int64_t axis, int64_t widest)
    : shape(std::move(shape)),
      order(std::move(order)),
      axis(axis),
      width(axis < 0 ? 1 : std::gcd(this->shape[axis].factor(), widest)) {}

Lanes Sweep::lanes(const Index& item) const {
  Sizes extents;
  for (const int64_t each : order) extents.push_back(shape[each] / (each == axis ? width : 1));
  const Coords positions = unflatten(item, extents);
  Coords first(shape.size());
  for (size_t i = 0; i < order.size(); ++i) first[order[i]] = positions[i] * (order[i] == axis ? width : 1);
  return lanes_along(first, axis, width);
}

int64_t vector_width(const DeviceFacts& device, const Size& count, DType type) {
  int64_t width = std::min(16 / size_of(type), 8);
  while (width > 1 && count.typical() / width < device.multiprocessors * 64) width /= 2;
  return width;
}

Geometry thread_per_item(const DeviceFacts& device, const Size& items) {
  const int64_t threads = items.typical() >= device.multiprocessors * 1024  ? 256
                          : items.typical() >= device.multiprocessors * 128 ? 128
                                                                            : 64;
  return {.grid = {ceil_div(items, threads), 1, 1}, .threads = threads};
}

void offer_streaming(const Context& context, int64_t position, std::string name, double instructions,
                     void (*emit)(Lowering&, const Unit&), std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  const auto bytes = static_cast<double>(describe(context, {&unit, 1}).bytes);
  candidates.push_back({std::move(name), streaming_microseconds(context.device, bytes, instructions),
                        [&unit, emit](Lowering& lowering) { emit(lowering, unit); }});
}

}  // namespace pn::cuda
