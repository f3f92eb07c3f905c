// What the kernels that lengthen a cache share.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

/// For an Append in place: says that its result lies in its cache.
Placement place_in_cache(Lowering& lowering, const Node& append);

/// Code for where the updates of this entry of the batch start. It is in range even if the data is not.
std::string start_of_updates(KernelWriter& writer, Lowering& lowering, const Node& append, const Index& entry);

}  // namespace pn::cuda
