// From a sweep's options and a builder's knobs to what will be searched.
#pragma once

#include "tune/journal.h"
#include "tune/search/search.h"

namespace pn::tune {

Expression expression_for(const KnobDatabase& knobs, const SweepOptions& options);
JournalHeader header_for(const Description& builder, const Expression& expression, const SweepOptions& options);
/// What differs that the trials depend on, as a clause. Empty if nothing does.
std::string changes_between(const JournalHeader& before, const JournalHeader& now);
/// The best few routes in the cache of a similar model, as changes from that sweep's defaults.
std::vector<Route> hints_from(const std::filesystem::path& cache);
/// The settings of `route` that `base` lacks or has otherwise.
Route difference(const Route& route, const Route& base);

}  // namespace pn::tune
