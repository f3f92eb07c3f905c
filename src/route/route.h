// A route sets knobs: `-fuse_silu=off -cuda:tile@/stem/Conv=8x16`. It may belong to an outside builder, so nothing
// here checks names against our own knobs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pn {

struct Setting {
  std::string option;  // As written, with the dash and any "@site".
  std::string value;
  bool operator==(const Setting&) const = default;
};

class Route {
 public:
  /// Settings are separated by white space; a later one replaces an earlier one of the same option.
  static Route parse(std::string_view text);

  void set(std::string_view option, std::string_view value);
  void erase(std::string_view option);
  /// Null if the route leaves the option alone.
  [[nodiscard]] const std::string* find(std::string_view option) const;
  /// This route, overridden by `changes`.
  [[nodiscard]] Route with(const Route& changes) const;

  [[nodiscard]] const std::vector<Setting>& settings() const { return settings_; }
  [[nodiscard]] std::string text() const;
  bool operator==(const Route&) const = default;

 private:
  std::vector<Setting> settings_;
};

/// One decision for one layer, which a route can override.
struct Site {
  std::string option;               // "-knob@site"
  std::string chosen;               // What the build used.
  std::vector<std::string> values;  // Every legal value, the most promising first.
};

/// What a builder would try next, from estimates or from timing layers alone. Only whole-engine time can accept it.
struct Advice {
  std::vector<Route> routes;  // Whole routes, the most promising first.
  std::vector<Site> sites;    // Of the route asked about; the site with the most to gain comes first.
  /// Small changes to that route, each of one or more sites, in order of expected gain. They stand in for those sites.
  std::vector<Route> moves;
};

}  // namespace pn
