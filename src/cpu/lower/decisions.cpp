#include "cpu/lower/decisions.h"

#include <algorithm>

namespace pn::cpu {

std::string Decisions::get(const Knob& knob) {
  return choices_ ? made_[knob->name] = choices_->get(knob) : recorded(knob->name, knob->values);
}

bool Decisions::on(const Knob& knob, std::string_view site) {
  const std::string option = site_option(knob, site);
  return (choices_ ? made_[option] = choices_->get(knob, site) : recorded(option, knob->values)) == "on";
}

std::string Decisions::pick(const Knob& knob, std::string_view site, const std::vector<std::string>& ranked) {
  const std::string option = site_option(knob, site);
  return choices_ ? made_[option] = choices_->pick(knob, site, ranked) : recorded(option, ranked);
}

std::string Decisions::recorded(const std::string& option, const std::vector<std::string>& values) {
  const auto found = made_.find(option);
  if (found == made_.end()) return values.front();
  if (std::ranges::count(values, found->second) > 0) return found->second;
  // Kernels of one family round alike, and none rounds less than a direct one.
  for (const std::string& family : {found->second.substr(0, found->second.find('_')), std::string("direct")}) {
    const auto kin = std::ranges::find_if(values, [&](const std::string& value) { return value.starts_with(family); });
    if (kin != values.end()) return *kin;
  }
  return values.front();
}

}  // namespace pn::cpu
