// Which route a single build takes: the one given, one from the timing cache, a short tune's winner, or the default.
#pragma once

#include "engine/builder.h"

namespace pn::api {

struct RouteSource {
  std::optional<Route> given;  // The cache is then left out, so that a tuner's trials stay independent.
  fs::path timing_cache;
  int optimization_level = 3;
};

engine::CheckedEngine build_checked(const std::shared_ptr<engine::Builder>& builder, const RouteSource& source);

}  // namespace pn::api
