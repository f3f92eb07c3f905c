#include "engine/precision_search.h"

#include <cmath>
#include <span>

#include "base/log.h"
#include "runtime/stopwatch.h"

namespace pn::engine {
namespace {

/// From the first rung that passes the gate on top of `base`, found by bisection. If `in_time` turns false, from the
/// lowest that is known to pass.
std::span<const Route> passing_rungs(Builder& builder, const Route& base, std::span<const Route> rungs,
                                     const std::function<bool()>& in_time) {
  size_t low = 0;
  size_t passing = rungs.size();
  // The first rung comes first: it needs no ranking of the layers.
  for (size_t probe = 0; low < passing && in_time(); probe = (low + passing) / 2) {
    const Route route = base.with(rungs[probe]);
    const accuracy::Verdict& verdict = builder.probe(builder.pipeline().compile(route));
    log::verbose("{}: {}", route.text(), verdict.passed() ? verdict.kept : verdict.reason);
    if (verdict.passed()) {
      passing = probe;
    } else {
      low = probe + 1;
    }
  }
  return rungs.subspan(passing);
}

/// The one way to mend an inaccurate route, for builds and for the tuner: the lowest rung of the ladder that passes the
/// gate on top of `base`, and that `holds` confirms.
std::optional<Route> mend(Builder& builder, const Route& base, double seconds,
                          const std::function<bool(const Route&)>& holds) {
  const Stopwatch clock;
  for (const precision::Rungs& rungs : precision::ladder(builder.pipeline().precision_options())) {
    for (const Route& rung : passing_rungs(builder, base, rungs, [&] { return clock.seconds() < seconds; })) {
      if (holds(rung)) return rung;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Route> accurate_precisions(Builder& builder, const Route& base, double seconds,
                                       const std::function<bool(const Route&)>& is_worthwhile) {
  const Stopwatch clock;
  const auto in_time = [&] { return clock.seconds() < seconds; };
  std::vector<Route> routes;
  for (const precision::Rungs& rungs : precision::lower_types(builder.pipeline().precision_options())) {
    if (!in_time() || !is_worthwhile(rungs.front())) continue;
    const auto passing = passing_rungs(builder, base, rungs, in_time);
    if (!passing.empty()) routes.push_back(passing.front());
  }
  return routes;
}

std::vector<Route> higher_precisions(Builder& builder, const Route& base, double seconds) {
  if (const auto rung = mend(builder, base, seconds, [](const Route& /*rung*/) { return true; })) return {*rung};
  return precision::ladder(builder.pipeline().precision_options()).back();
}

SettledEngine build_accurate(Builder& builder) {
  CheckedEngine plain = builder.build({});
  if (plain.verdict.passed()) return {std::move(plain)};
  log::info("The default route misses the accuracy budget, so higher precisions are tried. {}", plain.verdict.reason);
  CheckedEngine raised;
  const std::optional<Route> rung = mend(builder, {}, INFINITY, [&](const Route& route) {
    raised = builder.build(route);
    return raised.verdict.passed();
  });
  if (!rung) return {std::move(plain)};
  raised.warnings.push_back(fmt::format(
      "The default route of {} misses the accuracy budget, so the engine is built with '{}'. A wider budget, such "
      "as --maxMapDrop or --maxRelativeError, lets more layers go lower.{}",
      name_of(builder.options().precision), rung->text(),
      builder.samples().origin() == accuracy::Samples::Origin::Seeded
          ? " So may real samples from --data, since it was judged on noise."
          : ""));
  return {std::move(raised), *rung};
}

}  // namespace pn::engine
