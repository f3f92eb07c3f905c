#include "api/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "vision/text.h"

namespace pn::api {
namespace {

template <class Number>
Number parse_within(std::string_view subject, std::string_view text, Number least, Number most, const char* kind) {
  const std::string_view digits = text.starts_with('+') ? text.substr(1) : text;
  Number value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(static_cast<double>(value))) {
    fail("{} takes {}, not '{}'.", subject, kind, text);
  }
  if (value < least) fail("{} takes {} of at least {}, not {}.", subject, kind, least, text);
  if (value > most) fail("{} takes {} of at most {}, not {}.", subject, kind, most, text);
  return value;
}

template <class Integer>
Integer whole_within(const Option& option, std::string_view subject, std::string_view text) {
  constexpr Integer kLeast = std::numeric_limits<Integer>::min();
  constexpr Integer kMost = std::numeric_limits<Integer>::max();
  return static_cast<Integer>(parse_integer(subject, text,
                                            option.least > double{kLeast} ? Integer(option.least) : kLeast,
                                            option.most < double(kMost) ? Integer(option.most) : kMost));
}

}  // namespace

int64_t parse_integer(std::string_view subject, std::string_view text, int64_t least, int64_t most) {
  return parse_within(subject, text, least, most, "a whole number");
}

double parse_number(std::string_view subject, std::string_view text, double least, double most) {
  return parse_within(subject, text, least, most, "a number");
}

size_t parse_choice(std::string_view subject, std::string_view text, std::span<const std::string_view> allowed) {
  const auto found = std::ranges::find(allowed, text);
  if (found == allowed.end()) fail("{} cannot be '{}'. Choose one of {}.", subject, text, fmt::join(allowed, ", "));
  return found - allowed.begin();
}

void set_from_text(const Option& option, std::string_view subject, std::string_view text, Settings& settings) {
  static constexpr auto kTruths = std::to_array<std::string_view>({"0", "1", "False", "True", "false", "true"});
  const size_t choice = option.choices.empty() ? 0 : parse_choice(subject, text, option.choices);
  visit_value(option, settings, [&]<class Value>(Value& value) {
    if constexpr (std::is_same_v<Value, bool>) {
      value = parse_choice(subject, text, kTruths) % 2 == 1;
    } else if constexpr (std::is_integral_v<Value>) {
      value = whole_within<Value>(option, subject, text);
    } else if constexpr (std::is_same_v<Value, double> || std::is_same_v<Value, std::optional<double>>) {
      value = parse_number(subject, text, option.least, option.most);
    } else if constexpr (std::is_same_v<Value, std::optional<pacenote::Precision>>) {
      value = static_cast<pacenote::Precision>(choice);
    } else if constexpr (std::is_same_v<Value, std::vector<int>>) {
      value.clear();
      for (const std::string_view item : vision::pieces(text, ","))
        value.push_back(whole_within<int>(option, subject, item));
      if (value.empty()) fail("{0} is empty. Write {0}=0,1.", subject);
    } else if constexpr (std::is_assignable_v<Value&, std::string_view>) {
      value = text;
    } else {
      fail("{} cannot be given as text. Remove it.", subject);
    }
  });
}

}  // namespace pn::api
