// The timing cache: the fastest route that timing has found for each model, shapes, precision and device. A later
// build takes it without timing anything.
#pragma once

#include <optional>

#include "engine/builder.h"

namespace pn::api {

/// All three throw Error if the file exists and is no timing cache. It is then left alone.
void check_timing_cache(const fs::path& cache);
/// Empty if the cache has no route for this build, or one that fails to build or misses this build's budget.
std::optional<engine::CheckedEngine> build_recalled(const fs::path& cache, engine::Builder& builder);
void remember_route(const fs::path& cache, const engine::Engine& engine);

}  // namespace pn::api
