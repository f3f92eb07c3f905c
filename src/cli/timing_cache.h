// --timingCacheFile: the fastest route that timing has found for each model, shapes, precision and device. A later
// build takes it without timing anything.
#pragma once

#include <optional>

#include "cli/flags.h"
#include "engine/builder.h"

namespace pn::cli {

/// Empty if the flags name no cache, or switch it off.
fs::path timing_cache_path(const Arguments& arguments);

/// These throw Error if the file exists and is no timing cache. It is then left alone.
void check_timing_cache(const fs::path& cache);
std::optional<Route> recall_route(const fs::path& cache, engine::Builder& builder);
void remember_route(const fs::path& cache, const engine::Engine& engine);

}  // namespace pn::cli
