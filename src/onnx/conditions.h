// Finds values of symbols at which conditions hold.
#pragma once

#include "graph/size.h"

namespace pn::importer {

/// Each once, by index.
std::vector<Symbol> symbols_in(const Condition& condition);

/// Moves `values` to a nearby point where all the conditions hold. Symbols with an index below `first_movable` stay.
/// Gives null, or else a condition that it could not meet: the search is local, so there may be such a point after all.
const Condition* satisfy(const std::vector<Condition>& conditions, std::vector<int64_t>& values,
                         int32_t first_movable = 0);

}  // namespace pn::importer
