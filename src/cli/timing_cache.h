// --timingCacheFile: the fastest route that timing has found for each model, shapes, precision and device. A later
// build takes it without timing anything.
#pragma once

#include <optional>

#include "cli/flags.h"
#include "engine/builder.h"

namespace pn::cli {

/// Empty if the flags name no cache, or switch it off.
fs::path timing_cache_path(const Arguments& arguments);

/// All three throw Error if the file exists and is no timing cache. It is then left alone.
void check_timing_cache(const fs::path& cache);
/// Empty if the cache has no route for this build, or one that fails to build or misses this build's budget.
std::optional<engine::CheckedEngine> build_recalled(const fs::path& cache, engine::Builder& builder);
void remember_route(const fs::path& cache, const engine::Engine& engine);

}  // namespace pn::cli
