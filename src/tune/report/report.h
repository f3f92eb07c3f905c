// A sweep as one self-contained page, with no scripts.
#pragma once

#include "route/expression.h"
#include "tune/sweep.h"

namespace pn::tune {

std::string html_report(const SweepResult& result, const Expression& expression, const SweepOptions& options);

}  // namespace pn::tune
