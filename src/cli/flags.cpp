#include "cli/flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/options.h"
#include "base/error.h"

namespace pn::cli {
namespace {

std::vector<FlagGroup>& flag_registry() {
  static std::vector<FlagGroup> groups;
  return groups;
}

const GivenFlag* last_named(const std::vector<GivenFlag>& flags, std::string_view name) {
  const auto found = std::ranges::find(flags.rbegin(), flags.rend(), name, &GivenFlag::name);
  return found == flags.rend() ? nullptr : &*found;
}

const Flag& declared_flag(std::string_view name) {
  const Flag* flag = find_flag(name);
  if (!flag) PN_BUG("the flag --{} is not declared", name);
  return *flag;
}

}  // namespace

RegisterFlags::RegisterFlags(std::string_view title, const std::vector<Flag>& flags) {
  auto& groups = flag_registry();
  auto group = std::ranges::find(groups, title, &FlagGroup::title);
  if (group == groups.end()) group = groups.insert(groups.end(), {title, {}});
  for (const Flag& flag : flags) {
    if (find_flag(flag.name)) PN_BUG("the flag --{} is declared twice", flag.name);
    group->flags.push_back(flag);
  }
}

const std::vector<FlagGroup>& flag_groups() { return flag_registry(); }

const Flag* find_flag(std::string_view name) {
  for (const FlagGroup& group : flag_registry()) {
    const auto found = std::ranges::find(group.flags, name, &Flag::name);
    if (found != group.flags.end()) return &*found;
  }
  return nullptr;
}

bool Arguments::has(std::string_view name) const { return last_named(given, declared_flag(name).name) != nullptr; }

std::string Arguments::text(std::string_view name) const {
  const Flag& flag = declared_flag(name);
  if (const GivenFlag* found = last_named(given, name)) return found->value;
  if (const GivenFlag* preset = last_named(presets, name)) return preset->value;
  return std::string(flag.fallback);
}

int64_t Arguments::integer(std::string_view name, int64_t least, int64_t most) const {
  return parse_integer(name, text(name), least, most);
}

double Arguments::number(std::string_view name, double least, double most) const {
  return parse_number(name, text(name), least, most);
}

std::string Arguments::choice(std::string_view name, const std::vector<std::string_view>& allowed) const {
  std::string value = text(name);
  api::parse_choice(fmt::format("--{}", name), value, allowed);
  return value;
}

void Arguments::set(std::string_view name, std::string_view value) {
  const bool is_switch = declared_flag(name).value.empty();
  std::erase_if(given, [&](const GivenFlag& flag) { return flag.name == name; });
  given.push_back({std::string(name), std::string(value),
                   is_switch ? fmt::format("--{}", name) : fmt::format("--{}={}", name, value)});
}

int64_t parse_integer(std::string_view flag, std::string_view text, int64_t least, int64_t most) {
  return api::parse_integer(fmt::format("--{}", flag), text, least, most);
}

double parse_number(std::string_view flag, std::string_view text, double least, double most) {
  return api::parse_number(fmt::format("--{}", flag), text, least, most);
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    items.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

}  // namespace pn::cli
