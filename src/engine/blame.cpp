#include "engine/blame.h"

#include <algorithm>
#include <span>

namespace pn::engine {
namespace {

/// Enough to find two or three culprits among a thousand sites.
constexpr int kMostNarrowingAttempts = 60;
/// A remedy of more settings than this blames nothing in particular.
constexpr size_t kFewSettings = 2;

Route with_settings(Route route, std::span<const Setting> settings) {
  for (const auto& [option, value] : settings) route.set(option, value);
  return route;
}

class Narrowing {
 public:
  explicit Narrowing(const Attempter& attempt) : attempt_(attempt) {}

  /// The part of `changes` that `base` needs, given that it passes with all of them.
  std::vector<Setting> needed(const Route& base, std::span<const Setting> changes) {
    if (changes.size() == 1) return {changes.front()};
    const auto first = changes.first(changes.size() / 2);
    const auto second = changes.subspan(first.size());
    if (passes(with_settings(base, first))) return needed(base, first);
    if (passes(with_settings(base, second))) return needed(base, second);
    std::vector<Setting> both = needed(with_settings(base, second), first);
    const std::vector<Setting> rest = needed(with_settings(base, both), second);
    both.insert(both.end(), rest.begin(), rest.end());
    return both;
  }

 private:
  bool passes(const Route& route) { return attempts_left_-- > 0 && attempt_(route).passed; }

  const Attempter& attempt_;
  int attempts_left_ = kMostNarrowingAttempts;
};

/// Moves every site of the knob to another value: the next best or, with `plainest`, the last.
std::vector<Setting> site_changes(const std::vector<Site>& sites, const std::string& knob, bool plainest) {
  std::vector<Setting> changes;
  for (const Site& site : sites) {
    if (!site.option.starts_with(knob + "@")) continue;
    std::vector<std::string> others = site.values;
    if (knob == "-precision") others = {"fp32"};  // Only a wider type can help.
    std::erase(others, site.chosen);
    if (!others.empty()) changes.push_back({site.option, plainest ? others.back() : others.front()});
  }
  return changes;
}

/// Takes back the settings of the route.
std::vector<Setting> reversals(const Route& route, const Attempt& failure, const KnobDatabase& knobs) {
  std::vector<Setting> changes;
  for (const auto& [option, value] : route.settings()) {
    const auto site = std::ranges::find(failure.sites, option, &Site::option);
    const KnobEntry* knob = option.find('@') == std::string::npos ? knobs.find(option) : nullptr;
    const std::string usual = site != failure.sites.end() ? site->values.front() : knob ? knob->default_value : value;
    if (usual != value) changes.push_back({option, usual});
  }
  return changes;
}

}  // namespace

std::vector<Route> find_remedies(const Route& route, const Attempt& failure, const KnobDatabase& knobs,
                                 const Attempter& attempt) {
  std::vector<Route> remedies;
  const auto try_changes = [&](const std::vector<Setting>& changes) {
    if (changes.empty() || !attempt(with_settings(route, changes)).passed) return false;
    const Route remedy = with_settings({}, Narrowing(attempt).needed(route, changes));
    if (std::ranges::count(remedies, remedy) == 0) remedies.push_back(remedy);
    return true;
  };
  const auto size_of = [](const Route& remedy) { return remedy.settings().size(); };

  for (const KnobEntry& knob : knobs.knobs) {
    const std::vector<Setting> next_best = site_changes(failure.sites, knob.option, false);
    const std::vector<Setting> plainest = site_changes(failure.sites, knob.option, true);
    if (!try_changes(next_best) && plainest != next_best) try_changes(plainest);
  }
  try_changes(reversals(route, failure, knobs));

  if (std::ranges::none_of(remedies, [&](const Route& remedy) { return size_of(remedy) <= kFewSettings; })) {
    for (const KnobEntry& knob : knobs.knobs) {
      const std::string* chosen = failure.resolved.find(knob.option);
      if (!chosen && !failure.resolved.settings().empty()) continue;  // The build never read it.
      for (const std::string& value : knob.values) {
        if ((!chosen || value != *chosen) && try_changes({{knob.option, value}})) break;
      }
    }
  }
  std::ranges::stable_sort(remedies, {}, size_of);
  return remedies;
}

}  // namespace pn::engine
