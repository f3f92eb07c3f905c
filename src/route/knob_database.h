// The list of a builder's knobs, as --helpBuildRoute prints it. It may describe an outside builder.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "route/route.h"

namespace pn {

struct KnobEntry {
  std::string option;               // With the dash.
  std::vector<std::string> values;  // Empty if the knob is unbounded.
  std::string default_value;
  std::string help;
  std::string type;       // What an unbounded knob takes, such as "int32_t".
  bool per_site = false;  // Whether `option@site` exists too.
  bool operator==(const KnobEntry&) const = default;
};

struct KnobDatabase {
  std::string version;
  std::vector<KnobEntry> knobs;

  /// Our own knobs for `backend`, or for every back end if it is empty.
  static KnobDatabase declared(std::string_view backend = {});
  /// Skips log lines before the JSON, and anything after it. Throws Error if no knob is found.
  static KnobDatabase parse(std::string_view text);

  [[nodiscard]] std::string json() const;
  /// Null if there is no such knob.
  [[nodiscard]] const KnobEntry* find(std::string_view option) const;
  /// Just that knob; the dash is optional. Throws Error with the nearest name if it is unknown.
  [[nodiscard]] KnobDatabase only(std::string_view name) const;
  /// Every knob at its default.
  [[nodiscard]] Route default_route() const;
  /// Names the unknown option, and the nearest known one.
  [[nodiscard]] std::string unknown_knob_message(std::string_view option) const;
};

}  // namespace pn
