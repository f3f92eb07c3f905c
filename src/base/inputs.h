// Models, samples and labels that this process has read. Nothing that it writes may replace one.
#pragma once

#include "base/files.h"

namespace pn {

/// Makes write_file and check_writable refuse this file, under any name, until something else changes it.
void protect_input(const fs::path& path);
void refuse_if_input(const fs::path& path);

}  // namespace pn
