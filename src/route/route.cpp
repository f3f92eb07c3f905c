#include "route/route.h"

#include <algorithm>

#include "base/error.h"

namespace pn {

Route Route::parse(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  Route route;
  for (size_t start = text.find_first_not_of(kBlank); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(kBlank, start);
    const std::string_view token = text.substr(start, end - start);
    const size_t equals = token.find('=');
    if (equals == std::string_view::npos || equals == 0) {
      fail("The route has '{}' where a setting belongs. Write -knob=value; --helpBuildRoute lists the knobs.", token);
    }
    route.set(token.substr(0, equals), token.substr(equals + 1));
    start = text.find_first_not_of(kBlank, end);
  }
  return route;
}

void Route::set(std::string_view option, std::string_view value) {
  const auto found = std::ranges::find(settings_, option, &Setting::option);
  if (found == settings_.end()) {
    settings_.push_back({std::string(option), std::string(value)});
  } else {
    found->value = value;
  }
}

void Route::erase(std::string_view option) {
  std::erase_if(settings_, [&](const Setting& setting) { return setting.option == option; });
}

const std::string* Route::find(std::string_view option) const {
  const auto found = std::ranges::find(settings_, option, &Setting::option);
  return found == settings_.end() ? nullptr : &found->value;
}

Route Route::with(const Route& changes) const {
  Route merged = *this;
  for (const Setting& setting : changes.settings_) merged.set(setting.option, setting.value);
  return merged;
}

std::string Route::text() const {
  std::string text;
  for (const Setting& setting : settings_) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", setting.option, setting.value);
  }
  return text;
}

}  // namespace pn
