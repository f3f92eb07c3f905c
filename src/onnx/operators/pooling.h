// The pooling that quantised operators share.
#pragma once

#include "onnx/lowering/operator.h"

namespace pn::importer {

/// With the node's attributes.
Val average_pool(const Call& call, const Val& x);
/// Over all the spatial axes.
Val pool_globally(op::Combine combine, const Val& x);

}  // namespace pn::importer
