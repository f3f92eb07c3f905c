// Writes the Spec of kernels/chain.cuh.
#pragma once

#include "cuda/tactics/chain/layout.h"

namespace pn::cuda::chain {

void emit(Lowering& lowering, const Chain& chain, const Layout& layout, std::string name);

}  // namespace pn::cuda::chain
