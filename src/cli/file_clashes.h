// A slip of the hand must not cost a file.
#pragma once

#include "cli/flags.h"

namespace pn::cli {

/// Throws Error, before any work, if a flag would write over an input or over another flag's output.
void check_file_clashes(const Arguments& arguments);

}  // namespace pn::cli
