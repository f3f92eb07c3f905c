// A sweep as one self-contained page.
#pragma once

#include "tune/sweep.h"

namespace pn::tune {

std::string html_report(const SweepResult& result, const SweepOptions& options);

}  // namespace pn::tune
