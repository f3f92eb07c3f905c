// How compiler code reads a route: one Choices serves one build and records what it asked. Not thread-safe.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "route/knob.h"
#include "route/route.h"

namespace pn {

class Choices {
 public:
  Choices() = default;
  /// Throws Error if the route names an undeclared knob, or gives a knob a value that it does not have.
  explicit Choices(Route route);

  /// The model-wide value.
  const std::string& get(const Knob& knob);
  bool on(const Knob& knob) { return get(knob) == "on"; }
  int number(const Knob& knob) { return std::stoi(get(knob)); }

  /// The value at one site: its override, else the model-wide value. `site` is any text, usually a node's name.
  std::string get(const Knob& knob, std::string_view site);
  bool on(const Knob& knob, std::string_view site) { return get(knob, site) == "on"; }

  /// For a site with values of its own (tiles, say): its override, else the first of `ranked`.
  std::string pick(const Knob& knob, std::string_view site, std::vector<std::string> ranked);

  /// Whether the route overrides the knob there at all, whatever the value. That counts as a read for agrees_with().
  bool overrides(const Knob& knob, std::string_view site);

  [[nodiscard]] const Route& route() const { return route_; }
  /// The sites met so far, in order.
  [[nodiscard]] const std::vector<Site>& sites() const { return sites_; }
  /// Every option read so far, with the value that it took. Building this route makes the same decisions.
  [[nodiscard]] Route resolved() const;
  /// Overrides in the route for sites that the build never met.
  [[nodiscard]] std::vector<std::string> unused_overrides() const;
  /// Whether `other` sets each option read so far as this route does, so that the work done holds for it too.
  [[nodiscard]] bool agrees_with(const Route& other) const;
  /// Carries on under `other`, which must agree. With a copy of the Choices, this resumes from a cached stage.
  void continue_with(Route other);

 private:
  Route route_;
  std::vector<const Knob*> knobs_read_;
  std::vector<std::string> options_sought_;  // By overrides().
  std::vector<Site> sites_;
  std::unordered_map<std::string, size_t> site_index_;
};

/// "-knob@site", with the characters that routes reserve written as %XX.
std::string site_option(const Knob& knob, std::string_view site);

}  // namespace pn
