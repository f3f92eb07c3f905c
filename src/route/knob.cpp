#include "route/knob.h"

#include <map>

#include "base/error.h"

namespace pn {
namespace {

std::map<std::string, const Knob*, std::less<>>& knob_registry() {
  static std::map<std::string, const Knob*, std::less<>> knobs;
  return knobs;
}

}  // namespace

Knob::Knob(KnobSpec spec) : spec_(std::move(spec)) {
  PN_CHECK(!spec_.values.empty() && !spec_.help.empty());
  if (!knob_registry().emplace(spec_.name, this).second) PN_BUG("the knob {} is declared twice", spec_.name);
}

std::vector<const Knob*> declared_knobs(std::string_view backend) {
  std::vector<const Knob*> knobs;
  for (const auto& [name, knob] : knob_registry()) {
    const size_t colon = name.find(':');
    if (backend.empty() || colon == std::string::npos || name.substr(0, colon) == backend) knobs.push_back(knob);
  }
  return knobs;
}

const Knob* find_knob(std::string_view name) {
  const auto found = knob_registry().find(name);
  return found == knob_registry().end() ? nullptr : found->second;
}

}  // namespace pn
