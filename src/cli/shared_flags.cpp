#include "cli/shared_flags.h"

#include <algorithm>

namespace pn::cli {
namespace {

struct RegisterSharedFlags {
  RegisterSharedFlags() {
    for (const auto& [title, options] : api::option_groups()) {
      std::vector<Flag> flags;
      for (const api::Option& option : options) {
        if (!option.flag.empty())
          flags.push_back({option.flag, option.value, option.fallback, option.help, option.repeatable});
      }
      const RegisterFlags registered(title, flags);
    }
  }
};
const RegisterSharedFlags kSharedFlags;

void read_flag(const Arguments& arguments, const api::Option& option, bool with_fallback, api::Settings& settings) {
  if (option.flag.empty() || option.has_own_syntax) return;
  const std::string text = arguments.text(option.flag);
  if (!arguments.has(option.flag) && (!with_fallback || text.empty())) return;
  if (!option.value.empty()) return api::set_from_text(option, "--" + std::string(option.flag), text, settings);
  api::Settings usual;
  const auto member = std::get<bool& (*)(api::Settings&)>(option.member);
  member(settings) = !member(usual);
}

}  // namespace

api::Settings settings_of(const Arguments& arguments, std::initializer_list<std::string_view> titles) {
  api::Settings settings;
  for (const auto& [title, options] : api::option_groups()) {
    if (std::ranges::count(titles, title) == 0) continue;
    for (const api::Option& option : options) read_flag(arguments, option, true, settings);
  }
  return settings;
}

void override_settings(const Arguments& arguments, api::Settings& settings) {
  for (const api::OptionGroup& group : api::option_groups()) {
    for (const api::Option& option : group.options) read_flag(arguments, option, false, settings);
  }
}

}  // namespace pn::cli
