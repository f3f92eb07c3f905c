// Where a tensor's elements lie in a buffer: element i is at offset + dot(i, strides).
#pragma once

#include <optional>

#include "graph/ops.h"

namespace pn {

struct View {
  Sizes shape;
  Sizes strides;  // In elements. Zero repeats an element; the stride of an axis of extent 1 means nothing.
  Size offset;

  static View dense(const Sizes& shape);
  /// Dense, with the axes lying in memory in `order`, outermost first.
  static View in_order(const Sizes& shape, const Shape& order);

  /// The axes from the largest stride to the smallest.
  [[nodiscard]] Shape axis_order() const;
  [[nodiscard]] bool is_dense() const;

  bool operator==(const View&) const = default;
  PN_FIELDS(shape, strides, offset)
};

/// {0, 2, ..., rank - 1, 1}
Shape channels_last_order(int64_t rank);

/// The result of a view primitive on `source`, or nothing where strides cannot express it and a copy is needed.
std::optional<View> apply_view(const Op& op, const View& source);

}  // namespace pn
