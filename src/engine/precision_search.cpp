#include "engine/precision_search.h"

#include <algorithm>
#include <span>

#include "base/log.h"

namespace pn::engine {
namespace {

/// The ladder's rungs, grouped by type. Within a type, each rung is more accurate than the one before.
std::vector<std::vector<Route>> rungs_by_type(Builder& builder) {
  std::vector<std::vector<Route>> types;
  for (Route& rung : builder.pipeline().precision_ladder()) {
    if (types.empty() || types.back().front().settings().front() != rung.settings().front()) types.emplace_back();
    types.back().push_back(std::move(rung));
  }
  return types;
}

bool passes_screen(Builder& builder, const Route& route) {
  const accuracy::Gate& gate = builder.gate();
  Context context = builder.load(builder.pipeline().compile(route));
  const accuracy::Verdict verdict = gate.screen(runner_of(context));
  log::verbose("{}: {}", route.text(), verdict.passed() ? verdict.kept : verdict.reason);
  return verdict.passed();
}

/// From the first rung that passes the screen, found by bisection.
std::span<const Route> screened_rungs(Builder& builder, const Route& base, std::span<const Route> rungs) {
  const auto fails = [&](const Route& rung) { return !passes_screen(builder, base.with(rung)); };
  return {std::ranges::partition_point(rungs, fails), rungs.end()};
}

}  // namespace

std::vector<Route> accurate_precisions(Builder& builder, const Route& base) {
  std::vector<Route> routes;
  for (const std::vector<Route>& rungs : rungs_by_type(builder)) {
    // The screen is looser than the gate, so the next rung comes along in case the first fails later.
    const auto passing = screened_rungs(builder, base, rungs);
    routes.insert(routes.end(), passing.begin(), passing.begin() + std::min<size_t>(passing.size(), 2));
  }
  return routes;
}

SettledEngine build_accurate(Builder& builder) {
  CheckedEngine plain = builder.build({});
  if (plain.verdict.passed() || builder.options().precision == precision::Mode::Fp32) return {std::move(plain)};
  log::info("The default route misses the accuracy budget, so layers are raised until it holds. {}",
            plain.verdict.reason);
  for (const std::vector<Route>& rungs : rungs_by_type(builder)) {
    for (const Route& rung : screened_rungs(builder, {}, rungs)) {
      CheckedEngine raised = builder.build(rung);
      if (!raised.verdict.passed()) continue;
      raised.warnings.push_back(fmt::format(
          "{} throughout misses the accuracy budget, so the engine is built with '{}'. A wider budget, such as "
          "--maxMapDrop, lets more layers go lower.",
          name_of(builder.options().precision), rung.text()));
      return {std::move(raised), rung};
    }
  }
  return {std::move(plain)};
}

}  // namespace pn::engine
