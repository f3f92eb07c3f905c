#include "tune/report/knob_effects.h"

#include <algorithm>
#include <set>

#include "tune/plan.h"
#include "tune/search/effects.h"
#include "tune/statistics.h"

namespace pn::tune {
namespace {

constexpr size_t kMostObservations = 4000;

std::vector<KnobEffect> fitted_effects(const Expression& expression, const std::vector<Observation>& observations,
                                       const std::set<std::string>& measured) {
  const auto text = [&](const Literal& literal) {
    const Term& term = expression.terms()[literal.term];
    return term.option + "=" + term.values[literal.value];
  };
  const Effects model = Effects::fit(expression, expression.baseline(), observations);
  std::vector<KnobEffect> effects;
  for (const Effect& effect : model.effects) {
    const std::string settings = text(effect.first) + (effect.is_pair() ? " with " + text(effect.second) : "");
    if (measured.contains(settings)) continue;
    effects.push_back(
        {settings, std::exp(effect.log_ratio), fmt::format("fitted, to within {:.1f}%", 200 * effect.error)});
  }
  return effects;
}

}  // namespace

Route anchor_route(const Expression& expression, const std::vector<Trial>& trials, const Trial& trial) {
  const auto anchor = trial.anchor < 0 ? trials.end() : std::ranges::find(trials, trial.anchor, &Trial::index);
  return (anchor == trials.end() ? expression.route(expression.baseline()) : anchor->route).expanded();
}

std::vector<KnobEffect> knob_effects(const Expression& expression, const std::vector<Trial>& trials) {
  const auto baseline = std::ranges::find(trials, expression.route(expression.baseline()), &Trial::route);
  std::map<std::string, std::vector<double>> ratios;
  std::map<std::string, std::pair<double, int>> site_gains;  // By knob: the product of the ratios, and their count.
  std::set<int64_t> anchors;
  for (const Trial& trial : trials) anchors.insert(trial.anchor);
  std::vector<Observation> observations;
  bool mixes_knobs = false;
  for (const Trial& trial : trials) {
    const Measurement& result = trial.result;
    if (!result.passed()) continue;
    const Route route = trial.route.expanded();
    const Route changes = difference(route, anchor_route(expression, trials, trial));
    const auto point = trial.anchor < 0 ? expression.locate(route) : std::nullopt;
    if (point && observations.size() < kMostObservations) observations.push_back({*point, std::log(result.ms)});
    mixes_knobs = mixes_knobs || (point && changes.settings().size() > 1);
    const double before = result.anchor_ms > 0 || baseline == trials.end() ? result.anchor_ms : baseline->result.ms;
    if (before <= 0 || changes.settings().empty()) continue;
    const std::string& option = changes.settings().front().option;
    const size_t at = option.find('@');
    if (at != std::string::npos && !std::ranges::count(expression.terms(), option, &Term::option)) {
      if (!anchors.contains(trial.index)) continue;  // The search did not keep it.
      auto& [product, count] = site_gains.try_emplace(option.substr(0, at), 1, 0).first->second;
      product *= result.ms / before;
      count += static_cast<int>(changes.settings().size());
    } else if (changes.settings().size() == 1) {
      ratios[changes.text()].push_back(result.ms / before);
    }
  }

  std::set<std::string> measured;
  for (const auto& [settings, values] : ratios) measured.insert(settings);
  std::vector<KnobEffect> effects;
  if (mixes_knobs) effects = fitted_effects(expression, observations, measured);
  for (const auto& [settings, values] : ratios) {
    effects.push_back({settings, quantile(values, 0.5), "changed alone"});
  }
  for (const auto& [knob, gain] : site_gains) {
    effects.push_back({knob + " for single layers", gain.first, fmt::format("{} changes kept", gain.second)});
  }
  std::ranges::stable_sort(effects, {}, &KnobEffect::ratio);
  return effects;
}

}  // namespace pn::tune
