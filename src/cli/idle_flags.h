// Every flag is in one table, so any verb accepts any flag. None may then be ignored in silence.
#pragma once

#include "cli/verbs.h"

namespace pn::cli {

/// Names each given flag that will have no effect, and says why.
void warn_of_idle_flags(const Command& command);

}  // namespace pn::cli
