// Lists of positions that depend on data.
#pragma once

#include "onnx/lowering/val.h"

namespace pn::importer {

/// The int64 row-major positions of the elements that are not zero. How many there are is measured.
Val nonzero_positions(const Val& x);

/// bool [rank]: which axes are among `axes`, a list in which the negative ones count from the end.
Val axes_as_flags(const Val& axes, int64_t rank);

/// A list with an entry for each axis: `values` at `axes`, and elsewhere `defaults`.
Val placed_on_axes(const Val& defaults, const Val& axes, const Val& values);

/// `x` without those axes of extent 1 that `flags` marks, of which there are `count`.
Val without_flagged_axes(const Val& x, const Val& flags, int64_t count);

/// The size that one number gives, or 0 where that is negative.
Size size_or_zero(const Val& number, const std::optional<Size>& limit = {});

}  // namespace pn::importer
