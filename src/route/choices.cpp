#include "route/choices.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "route/knob_database.h"

namespace pn {
namespace {

void require_listed(const std::string& option, const std::string& value, const std::vector<std::string>& values) {
  if (std::ranges::find(values, value) == values.end()) {
    fail("The route gives {} the value '{}'. Choose one of: {}.", option, value, fmt::join(values, ", "));
  }
}

void check_against_declared_knobs(const Route& route) {
  for (const auto& [option, value] : route.settings()) {
    const size_t at = option.find('@');
    const std::string name = option.substr(0, at);
    const Knob* knob = name.starts_with('-') ? find_knob(name.substr(1)) : nullptr;
    if (!knob) throw Error(KnobDatabase::declared().unknown_knob_message(name));
    if (at == std::string::npos) {
      require_listed(option, value, (*knob)->values);
    } else if (!(*knob)->per_site) {
      fail("{} applies to the whole model. Remove '{}' from it.", name, option.substr(at));
    }
  }
}

const std::string& model_wide_value(const Route& route, const Knob& knob) {
  const std::string* value = route.find("-" + knob->name);
  return value ? *value : knob->values.front();
}

}  // namespace

std::string site_option(const Knob& knob, std::string_view site) {
  std::string option = fmt::format("-{}@", knob->name);
  for (const char letter : site) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 128 && (std::isalnum(byte) || std::string_view("_-+./:").find(letter) != std::string_view::npos)) {
      option += letter;
    } else {
      option += fmt::format("%{:02X}", byte);
    }
  }
  return option;
}

Choices::Choices(Route route) : route_(std::move(route)) { check_against_declared_knobs(route_); }

const std::string& Choices::get(const Knob& knob) {
  if (std::ranges::find(knobs_read_, &knob) == knobs_read_.end()) knobs_read_.push_back(&knob);
  return model_wide_value(route_, knob);
}

std::string Choices::get(const Knob& knob, std::string_view site) {
  std::vector<std::string> ranked = knob->values;
  const auto model_wide = std::ranges::find(ranked, get(knob));
  std::rotate(ranked.begin(), model_wide, model_wide + 1);
  return pick(knob, site, std::move(ranked));
}

std::string Choices::pick(const Knob& knob, std::string_view site, std::vector<std::string> ranked) {
  PN_CHECK(knob->per_site && !ranked.empty());
  std::string option = site_option(knob, site);
  const std::string* forced = route_.find(option);
  if (forced) require_listed(option, *forced, ranked);
  std::string chosen = forced ? *forced : ranked.front();
  if (site_index_.emplace(option, sites_.size()).second)
    sites_.push_back({std::move(option), chosen, std::move(ranked)});
  return chosen;
}

bool Choices::overrides(const Knob& knob, std::string_view site) {
  return route_.find(options_sought_.emplace_back(site_option(knob, site))) != nullptr;
}

Route Choices::resolved() const {
  std::vector<Setting> settings;
  settings.reserve(knobs_read_.size());
  for (const Knob* knob : knobs_read_) settings.push_back({"-" + (*knob)->name, model_wide_value(route_, *knob)});
  std::ranges::sort(settings, {}, &Setting::option);
  Route resolved;
  for (const Setting& setting : settings) resolved.set(setting.option, setting.value);
  for (const Site& site : sites_) {
    if (site.chosen != site.values.front()) resolved.set(site.option, site.chosen);
  }
  return resolved;
}

std::vector<std::string> Choices::unused_overrides() const {
  std::vector<std::string> unused;
  for (const Setting& setting : route_.settings()) {
    if (setting.option.find('@') != std::string::npos && !site_index_.contains(setting.option)) {
      unused.push_back(setting.option);
    }
  }
  return unused;
}

bool Choices::agrees_with(const Route& other) const {
  const auto same_knob = [&](const Knob* knob) {
    return model_wide_value(route_, *knob) == model_wide_value(other, *knob);
  };
  const auto same_site = [&](const Site& site) {
    const std::string* forced = other.find(site.option);
    return (forced ? *forced : site.values.front()) == site.chosen;
  };
  const auto same_presence = [&](const std::string& option) { return !route_.find(option) == !other.find(option); };
  return std::ranges::all_of(knobs_read_, same_knob) && std::ranges::all_of(sites_, same_site) &&
         std::ranges::all_of(options_sought_, same_presence);
}

void Choices::continue_with(Route other) {
  check_against_declared_knobs(other);
  PN_CHECK(agrees_with(other));
  route_ = std::move(other);
}

}  // namespace pn
