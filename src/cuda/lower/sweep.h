// How the threads of a kernel share out a tensor's elements.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

/// Numbers the vectors of a tensor, with its axes in `order`, outermost first.
struct Sweep {
  /// Each vector has up to `widest` elements along `axis`: the largest power of two known to divide the extent.
  Sweep(Sizes shape, Shape order, int64_t axis, int64_t widest);

  [[nodiscard]] Size items() const { return element_count(shape) / width; }
  [[nodiscard]] Lanes lanes(const Index& item) const;
  /// For the kernel's variable of this name.
  [[nodiscard]] Lanes lanes(const std::string& item) const { return lanes(Index::variable(item, items())); }

  Sizes shape;
  Shape order;
  int64_t axis, width;
};

/// 16 bytes' worth of `type`, or fewer where `count` elements would then leave the GPU idle.
int64_t vector_width(const DeviceFacts& device, const Size& count, DType type);

/// One thread for each item.
Geometry thread_per_item(const DeviceFacts& device, const Size& items);

/// Offers the only way that a tactic has for the unit at `position`, at the cost of moving its tensors.
void offer_streaming(const Context& context, int64_t position, std::string name, double instructions,
                     void (*emit)(Lowering&, const Unit&), std::vector<Candidate>& candidates);

}  // namespace pn::cuda
