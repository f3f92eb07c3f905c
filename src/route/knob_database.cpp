#include "route/knob_database.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "route/knob.h"
#include "route/nearest.h"
#include "route/text.h"

namespace pn {
namespace {

std::string text_field(const nlohmann::ordered_json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

KnobEntry read_entry(const nlohmann::ordered_json& object) {
  KnobEntry entry{.option = text_field(object, "option"),
                  .default_value = text_field(object, "default_value"),
                  .help = text_field(object, "help"),
                  .per_site = object.contains("per_site") && object["per_site"] == true};
  const std::string allowed = text_field(object, "allowed_values");
  const size_t open = allowed.find('[');
  const size_t close = allowed.find(']', open);
  if (close != std::string::npos && allowed.find("...") == std::string::npos) {
    entry.values = list_items(std::string_view(allowed).substr(open + 1, close - open - 1));
  }
  if (entry.values.empty()) entry.type = allowed.substr(allowed.find('=') + 1);
  return entry;
}

/// The first object that opens a line and holds "tuner_options".
nlohmann::ordered_json find_database(std::string_view text) {
  for (size_t open = text.find('{'); open != std::string_view::npos; open = text.find('{', open + 1)) {
    const size_t before = open == 0 ? std::string_view::npos : text.find_last_not_of(" \t\xEF\xBB\xBF", open - 1);
    if (before != std::string_view::npos && text[before] != '\n') continue;
    std::istringstream rest{std::string(text.substr(open))};
    nlohmann::ordered_json object;
    try {
      rest >> object;
    } catch (const nlohmann::json::exception&) {
      continue;
    }
    if (object.contains("tuner_options")) return object;
  }
  return {};
}

}  // namespace

KnobDatabase KnobDatabase::declared(std::string_view backend) {
  KnobDatabase database{.version = "pacenote-" PACENOTE_TUNER_VERSION};
  for (const Knob* knob : declared_knobs(backend)) {
    database.knobs.push_back({.option = "-" + (*knob)->name,
                              .values = (*knob)->values,
                              .default_value = (*knob)->values.front(),
                              .help = (*knob)->help,
                              .per_site = (*knob)->per_site});
  }
  return database;
}

KnobDatabase KnobDatabase::parse(std::string_view text) {
  nlohmann::ordered_json object = find_database(text);
  KnobDatabase database{.version = text_field(object, "tuner_version")};
  if (database.version.empty()) database.version = "unknown";
  for (const auto& option : object["tuner_options"]) {
    if (KnobEntry entry = read_entry(option); !entry.option.empty()) database.knobs.push_back(std::move(entry));
  }
  if (database.knobs.empty()) {
    fail("The knob database lists no knobs. --helpBuildRoute must print JSON with a \"tuner_options\" array.");
  }
  return database;
}

std::string KnobDatabase::json() const {
  auto options = nlohmann::ordered_json::array();
  for (const KnobEntry& knob : knobs) {
    const std::string allowed = knob.values.empty() ? knob.type : fmt::format("[{}]", fmt::join(knob.values, "|"));
    nlohmann::ordered_json& entry = options.emplace_back();
    entry["option"] = knob.option;
    entry["allowed_values"] = knob.option + "=" + allowed;
    entry["default_value"] = knob.default_value;
    entry["help"] = knob.help;
    if (knob.per_site) entry["per_site"] = true;
  }
  return nlohmann::ordered_json{{"tuner_version", version}, {"tuner_options", options}}.dump(2);
}

const KnobEntry* KnobDatabase::find(std::string_view option) const {
  const auto found = std::ranges::find(knobs, option, &KnobEntry::option);
  return found == knobs.end() ? nullptr : &*found;
}

KnobDatabase KnobDatabase::only(std::string_view name) const {
  const std::string option = fmt::format("{}{}", name.starts_with('-') ? "" : "-", name);
  const KnobEntry* knob = find(option);
  if (!knob) throw Error(unknown_knob_message(option));
  return {version, {*knob}};
}

Route KnobDatabase::default_route() const {
  Route route;
  for (const KnobEntry& knob : knobs) route.set(knob.option, knob.default_value);
  return route;
}

std::string KnobDatabase::unknown_knob_message(std::string_view option) const {
  std::vector<std::string> names;
  names.reserve(knobs.size());
  for (const KnobEntry& knob : knobs) names.push_back(knob.option);
  return fmt::format("The route names the unknown knob '{}'.{} --helpBuildRoute lists the knobs.",
                     option.substr(0, 200), did_you_mean(option, names));
}

}  // namespace pn
