// A chain's weights and biases, byte for byte as its blocks hold them in shared memory.
#pragma once

#include "cuda/tactics/chain/layout.h"

namespace pn::cuda::chain {

/// Layout::common_bytes, then Layout::share_bytes for each share.
Tensor pack_weights(const Context& context, const Chain& chain, const Layout& layout);

}  // namespace pn::cuda::chain
