#include "api/single_build.h"

#include "api/timing_cache.h"
#include "api/tuning_builder.h"
#include "engine/precision_search.h"
#include "tune/sweep.h"

namespace pn::api {
namespace {

constexpr double kBriefAdviceShare = 0.8;  // Seconds allow few whole trials, so most go to timing layers alone.

/// `route`, with every knob that chooses the layers' types set, so that a search leaves them as a plain build has them.
Route with_types_pinned(engine::Builder& builder, Route route) {
  const Route defaults = KnobDatabase::declared(builder.backend().name()).default_route();
  for (const precision::Rungs& rungs : precision::ladder(builder.pipeline().precision_options())) {
    for (const Route& rung : rungs) {
      for (const auto& [option, value] : rung.settings()) {
        if (const std::string* usual = defaults.find(option); usual && !route.find(option)) route.set(option, *usual);
      }
    }
  }
  return route;
}

/// Nothing if no route passed. It runs in this process, which already holds the model and its samples.
std::optional<Route> briefly_tuned(const std::shared_ptr<engine::Builder>& builder, const std::optional<Route>& given,
                                   double seconds) {
  const Route pinned = with_types_pinned(*builder, given ? *given : engine::build_accurate(*builder).raised);
  builder->pipeline().compile(pinned);  // A mistake in it must end the build, and not only each trial.
  const auto pool = tune::inline_pool(tune::builder_worker(tuning_builder(builder, Types::Settled)));
  const tune::SweepResult result =
      tune::sweep(*pool, {.pinned = pinned, .seconds = seconds, .advice_share = kBriefAdviceShare});
  return result.winner ? std::optional(result.winner->route.expanded()) : std::nullopt;
}

}  // namespace

engine::CheckedEngine build_checked(const std::shared_ptr<engine::Builder>& builder, const RouteSource& source) {
  const auto& [given, cache, level] = source;
  if (level < 0 || level > 5) fail("The optimisation level is {}, but must be from 0 to 5.", level);
  if (!cache.empty()) check_timing_cache(cache);
  const bool uses_cache = !cache.empty() && !given;
  if (auto recalled = uses_cache ? build_recalled(cache, *builder) : std::nullopt) return *std::move(recalled);
  if (level > 3 && builder->can_run()) {
    if (const std::optional<Route> winner = briefly_tuned(builder, given, level == 4 ? 5 : 20)) {
      engine::CheckedEngine tuned = builder->build(*winner);
      if (uses_cache && tuned.verdict.passed()) remember_route(cache, tuned.engine);
      return tuned;
    }
  }
  return given ? builder->build(*given) : engine::build_accurate(*builder).checked;
}

}  // namespace pn::api
