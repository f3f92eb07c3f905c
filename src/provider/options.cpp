#include "provider/options.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "api/options.h"
#include "base/error.h"

namespace pn::provider {
namespace {

constexpr std::string_view kOptionPrefix = "ep.pacenoteexecutionprovider.";

/// Those that say what to build and how to judge it, and the budget for tuning it.
std::vector<const api::Option*> provider_options() {
  std::vector<const api::Option*> taken;
  for (const auto& [title, options] : api::option_groups()) {
    const bool builds = title == api::kModelOptions || title == api::kSampleOptions || title == api::kAccuracyOptions;
    for (const api::Option& option : options) {
      if (builds ? option.keyword != "save_engine" : option.keyword == "seconds") taken.push_back(&option);
    }
  }
  return taken;
}

void apply_option(const std::string& name, const std::string& value, api::Settings& settings, std::string& cache_key) {
  std::vector<std::string_view> known;
  const std::vector<const api::Option*> options = provider_options();
  std::ranges::transform(options, std::back_inserter(known), &api::Option::keyword);
  const auto found = std::ranges::find(known, name == "device_id" ? "device" : name);
  if (found == known.end())
    fail("{} has no option '{}'. Its options are {}.", kProviderName, name, fmt::join(known, ", "));
  const bool names_samples = name == "data" || name == "labels";
  if (names_samples) {
    if (!fs::exists(value)) fail("The option {} is '{}', which does not exist. Check the path.", name, value);
    cache_key +=
        fmt::format("{} {}\n", fs::absolute(value).string(), fs::last_write_time(value).time_since_epoch().count());
  }
  api::set_from_text(*options[found - known.begin()], "The option " + name,
                     names_samples ? fs::absolute(value).string() : value, settings);
  cache_key += fmt::format("{}={}\n", name, value);
}

}  // namespace

on_demand::Recipe read_options(const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  const auto settings = Ort::KeyValuePairs(entries).GetKeyValuePairs();
  on_demand::Recipe recipe;
  api::Settings chosen{.search = {.seconds = 0}};
  chosen.config.precision = pacenote::Precision::Fp32;
  for (const auto& [key, value] : std::map(settings.begin(), settings.end())) {
    if (key.starts_with(kOptionPrefix)) apply_option(key.substr(kOptionPrefix.size()), value, chosen, recipe.text);
  }
  if (chosen.search.seconds < 0) fail("The option seconds is {}. Give a number of at least 0.", chosen.search.seconds);
  recipe.config = std::move(chosen.config);
  recipe.tuning_seconds = chosen.search.seconds;
  return recipe;
}

}  // namespace pn::provider
