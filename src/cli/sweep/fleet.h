// --manifest=FILE: keeps the engines of many models, shapes and targets up to date.
#pragma once

#include "cli/flags.h"

namespace pn::cli {

/// Returns the exit status.
int tune_fleet(const Arguments& arguments);

}  // namespace pn::cli
