#include "provider/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace pn::provider {
namespace {

constexpr std::string_view kOptionPrefix = "ep.pacenoteexecutionprovider.";

struct Option {
  std::string name, value;

  template <class Number>
  [[nodiscard]] Number number() const {
    Number parsed{};
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), parsed);
    if (error != std::errc() || end != value.data() + value.size() || parsed < 0 || !std::isfinite(parsed)) {
      fail("The option {} is '{}'. Give a {}number of at least 0.", name, value,
           std::is_integral_v<Number> ? "whole " : "");
    }
    return parsed;
  }

  [[nodiscard]] size_t choice(const std::vector<std::string_view>& allowed) const {
    const auto found = std::ranges::find(allowed, value);
    if (found == allowed.end()) fail("The option {} is '{}'. Choose one of {}.", name, value, fmt::join(allowed, ", "));
    return found - allowed.begin();
  }
};

void apply_option(const Option& option, on_demand::Recipe& recipe) {
  pacenote::BuilderConfig& config = recipe.config;
  const auto& [name, value] = option;
  if (name == "backend") {
    config.backend = option.choice({"cpu", "cuda"}) == 0 ? "cpu" : "cuda";
  } else if (name == "device" || name == "device_id") {
    config.device = option.number<int>();
  } else if (name == "precision") {
    config.precision = static_cast<pacenote::Precision>(option.choice({"fp32", "fp16", "bf16", "int8", "auto"}));
  } else if (name == "allow_tf32") {
    config.allow_tf32 = option.choice({"0", "1", "False", "True", "false", "true"}) % 2 == 1;
  } else if (name == "route") {
    config.set_build_route(value);
  } else if (name == "seconds") {
    recipe.tuning_seconds = option.number<double>();
  } else if (name == "data") {
    if (!fs::exists(value)) fail("The option data is '{}', which does not exist. Check the path.", value);
    config.data = fs::absolute(value);
    recipe.text += fmt::format("{} {}\n", config.data.string(), fs::last_write_time(value).time_since_epoch().count());
  } else if (name == "min_cosine") {
    config.accuracy.min_cosine = option.number<double>();
  } else if (name == "min_top1_agreement") {
    config.accuracy.min_top1_agreement = option.number<double>();
  } else if (name == "max_relative_error") {
    config.accuracy.max_relative_error = option.number<double>();
  } else {
    fail(
        "{} has no option '{}'. Its options are backend, device, precision, allow_tf32, route, seconds, data, "
        "min_cosine, min_top1_agreement and max_relative_error.",
        kProviderName, name);
  }
  recipe.text += fmt::format("{}={}\n", name, value);
}

}  // namespace

on_demand::Recipe read_options(const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  const auto settings = Ort::KeyValuePairs(entries).GetKeyValuePairs();
  on_demand::Recipe recipe;
  recipe.config.precision = pacenote::Precision::Fp32;
  for (const auto& [key, value] : std::map(settings.begin(), settings.end())) {
    if (key.starts_with(kOptionPrefix)) apply_option({key.substr(kOptionPrefix.size()), value}, recipe);
  }
  return recipe;
}

}  // namespace pn::provider
