#include "engine/precision_search.h"

#include <map>
#include <span>

#include "base/log.h"
#include "engine/stopwatch.h"

namespace pn::engine {
namespace {

/// Judges changes to one route. Changes that give the same engine are judged once.
class Climber {
 public:
  Climber(Builder& builder, Route base) : builder_(builder), base_(std::move(base)) {}

  void rule_out(const Plan& plan) { verdicts_[plan.fingerprint()] = false; }

  /// From the first rung that passes the gate, found by bisection. If `in_time` turns false, from the lowest that is
  /// known to pass.
  std::span<const Route> passing_rungs(std::span<const Route> rungs, const std::function<bool()>& in_time) {
    size_t low = 0;
    size_t passing = rungs.size();
    // The first rung comes first: it needs no ranking of the layers.
    for (size_t probe = 0; low < passing && in_time(); probe = (low + passing) / 2) {
      if (passes(base_.with(rungs[probe]))) {
        passing = probe;
      } else {
        low = probe + 1;
      }
    }
    return rungs.subspan(passing);
  }

 private:
  bool passes(const Route& route) {
    const Compiled compiled = builder_.pipeline().compile(route);
    const auto [known, is_new] = verdicts_.try_emplace(compiled.variant.plan->fingerprint());
    if (!is_new) return known->second;
    const accuracy::Verdict verdict = builder_.probe(compiled);
    log::verbose("{}: {}", route.text(), verdict.passed() ? verdict.kept : verdict.reason);
    return known->second = verdict.passed();
  }

  Builder& builder_;
  Route base_;
  std::map<std::string, bool> verdicts_;
};

}  // namespace

std::vector<Route> accurate_precisions(Builder& builder, const Route& base, double seconds,
                                       const std::function<bool(const Route&)>& is_worthwhile) {
  const Stopwatch clock;
  const auto in_time = [&] { return clock.seconds() < seconds; };
  Climber climber(builder, base);
  std::vector<Route> routes;
  for (const precision::Rungs& rungs : precision::lower_types(builder.pipeline().precision_options())) {
    if (!in_time() || !is_worthwhile(rungs.front())) continue;
    if (const auto passing = climber.passing_rungs(rungs, in_time); !passing.empty()) routes.push_back(passing.front());
  }
  return routes;
}

std::vector<Route> higher_precisions(Builder& builder, const Route& base, double seconds) {
  const Stopwatch clock;
  const auto in_time = [&] { return clock.seconds() < seconds; };
  const std::vector<precision::Rungs> ladder = precision::ladder(builder.pipeline().precision_options());
  Climber climber(builder, base);
  for (const precision::Rungs& rungs : ladder) {
    if (const auto passing = climber.passing_rungs(rungs, in_time); !passing.empty()) return {passing.front()};
  }
  return ladder.back();
}

SettledEngine build_accurate(Builder& builder) {
  CheckedEngine plain = builder.build({});
  if (plain.verdict.passed()) return {std::move(plain)};
  log::info("The default route misses the accuracy budget, so higher precisions are tried. {}", plain.verdict.reason);
  Climber climber(builder, {});
  climber.rule_out(*plain.engine.main().plan);
  for (const precision::Rungs& rungs : precision::ladder(builder.pipeline().precision_options())) {
    for (const Route& rung : climber.passing_rungs(rungs, [] { return true; })) {
      CheckedEngine raised = builder.build(rung);
      if (!raised.verdict.passed()) continue;
      raised.warnings.push_back(fmt::format(
          "The default route of {} misses the accuracy budget, so the engine is built with '{}'. A wider budget, such "
          "as --maxMapDrop or --maxRelativeError, lets more layers go lower.",
          name_of(builder.options().precision), rung.text()));
      return {std::move(raised), rung};
    }
  }
  return {std::move(plain)};
}

}  // namespace pn::engine
