#include "engine/precision_search.h"

#include <algorithm>
#include <span>

#include "base/log.h"
#include "engine/stopwatch.h"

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

bool passes_gate(Builder& builder, const Route& route) {
  const accuracy::Gate& gate = builder.gate();
  Context context = builder.load(builder.pipeline().compile(route));
  // The screen is quick but lenient: a search that built on a rung that fails later would lose its work.
  accuracy::Verdict verdict = gate.screen(runner_of(context));
  if (verdict.passed()) verdict = gate.judge(runner_of(context));
  log::verbose("{}: {}", route.text(), verdict.passed() ? verdict.kept : verdict.reason);
  return verdict.passed();
}

/// From the first rung that passes the gate, found by bisection. If `in_time` turns false, from the lowest that is
/// known to pass.
template <class InTime>
std::span<const Route> passing_rungs(Builder& builder, const Route& base, std::span<const Route> rungs,
                                     const InTime& in_time) {
  size_t low = 0;
  size_t passing = rungs.size();
  // The first rung comes first: it needs no ranking of the layers.
  for (size_t probe = 0; low < passing && in_time(); probe = (low + passing) / 2) {
    if (passes_gate(builder, base.with(rungs[probe]))) {
      passing = probe;
    } else {
      low = probe + 1;
    }
  }
  return rungs.subspan(passing);
}

}  // namespace

std::vector<Route> accurate_precisions(Builder& builder, const Route& base, double seconds,
                                       const std::function<bool(const Route&)>& is_worthwhile) {
  const Stopwatch clock;
  std::vector<std::vector<Route>> types = rungs_by_type(builder);
  // The higher types are the likelier to pass, so they get the time first.
  std::ranges::reverse(types);
  std::vector<Route> routes;
  for (const std::vector<Route>& rungs : types) {
    if (rungs.size() == 1) continue;  // The tuner tries every single value of a knob by itself.
    if (clock.seconds() >= seconds || !is_worthwhile(rungs.front())) continue;
    const auto passing = passing_rungs(builder, base, rungs, [&] { return clock.seconds() < seconds; });
    if (!passing.empty()) routes.push_back(passing.front());
  }
  return routes;
}

SettledEngine build_accurate(Builder& builder) {
  CheckedEngine plain = builder.build({});
  if (plain.verdict.passed() || builder.options().precision == precision::Mode::Fp32) return {std::move(plain)};
  log::info("The default route misses the accuracy budget, so layers are raised until it holds. {}",
            plain.verdict.reason);
  for (const std::vector<Route>& rungs : rungs_by_type(builder)) {
    const std::span<const Route> passing = passing_rungs(builder, {}, rungs, [] { return true; });
    for (const Route& rung : passing) {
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
