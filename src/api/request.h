// A library call's settings and samples as a file, for its worker processes. Only the same release reads it.
#pragma once

#include "api/options.h"

namespace pn::api {

/// Without the callbacks, which cannot leave the process.
void write_request(const std::filesystem::path& path, Settings settings);
Settings read_request(const std::filesystem::path& path);

}  // namespace pn::api
