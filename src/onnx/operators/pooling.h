// The pooling that quantised operators share.
#pragma once

#include "onnx/lowering/operator.h"

namespace pn::importer {

/// With the node's attributes. `counts_overhang` makes count_include_pad count what ceil_mode adds, too.
Val average_pool(const Call& call, const Val& x, bool counts_overhang = false);
/// Over all the spatial axes.
Val pool_globally(op::Combine combine, const Val& x);

}  // namespace pn::importer
