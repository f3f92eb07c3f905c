// A branch may be for other sizes than the typical ones, and the passes need typical sizes at which it can run.
#pragma once

#include "graph/size.h"

namespace pn::flow {

/// Values near `start`, by symbol, at which all the conditions hold. Nothing if a greedy search finds none.
std::optional<std::vector<int64_t>> sizes_that_meet(const std::vector<Condition>& conditions,
                                                    std::vector<int64_t> start);

}  // namespace pn::flow
