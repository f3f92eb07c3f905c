// Where engines that were built on a framework's behalf wait for the next process.
#pragma once

#include "base/files.h"

namespace pn::on_demand {

inline constexpr int64_t kMostCachedBytes = int64_t{16} << 30;

/// The folder for whatever is built from the content that `key` describes. Making a new one first removes the folders
/// used longest ago, until the rest hold at most `most_bytes`. Throws Error if it cannot be made.
fs::path engine_folder(std::string_view key, int64_t most_bytes = kMostCachedBytes);

}  // namespace pn::on_demand
