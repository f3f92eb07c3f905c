// The one table of the options that the program and the libraries share. Flags and their help, Python's keywords, the
// provider's options and a worker's request are all read through it, and docs/options.md is checked against it.
#pragma once

#include <span>
#include <variant>

#include "pacenote/build.h"

namespace pn::api {

struct Settings {
  pacenote::BuilderConfig config;
  pacenote::TuneOptions search;
};

template <class... Types>
using MemberOfOne = std::variant<std::monostate, Types& (*)(Settings&)...>;
/// Nothing stands for the build route, which has a setter in place of a member.
using OptionMember = MemberOfOne<bool, int, int64_t, double, std::optional<double>, std::string, std::filesystem::path,
                                 std::optional<pacenote::Precision>, std::vector<int>, pacenote::Shapes,
                                 std::vector<pacenote::Shapes>, std::vector<pacenote::Profile>>;

struct Option {
  std::string_view keyword;
  OptionMember member;
  std::string_view flag;      // Empty: the program has none, or several.
  std::string_view value;     // The flag's placeholder. Empty: a switch, which reverses the member's default.
  std::string_view fallback;  // The program's default.
  std::string_view help;
  double least = -1e300, most = 1e300;  // For a number that is given as text.
  std::vector<std::string_view> choices;
  bool has_own_syntax = false;  // Whether the program reads the flag itself.
  bool repeatable = false;
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

inline constexpr std::string_view kModelOptions = "Model and engine", kShapeOptions = "Shapes",
                                  kSampleOptions = "Samples", kAccuracyOptions = "Accuracy", kTuningOptions = "Tuning",
                                  kScaleOptions = "Tuning at scale";

const std::vector<OptionGroup>& option_groups();

/// Calls `visitor` with a reference to the option's value, which it may change.
template <class Visitor>
void visit_value(const Option& option, Settings& settings, const Visitor& visitor) {
  std::visit(
      [&]<class Member>(Member member) {
        if constexpr (std::is_same_v<Member, std::monostate>) {
          std::string route = settings.config.build_route();
          visitor(route);
          settings.config.set_build_route(route);
        } else {
          visitor(member(settings));
        }
      },
      option.member);
}

/// These throw Error for a bad value. `subject` starts the message: "--device".
void set_from_text(const Option& option, std::string_view subject, std::string_view text, Settings& settings);
int64_t parse_integer(std::string_view subject, std::string_view text, int64_t least, int64_t most);
double parse_number(std::string_view subject, std::string_view text, double least, double most);
/// The position of `text` in `allowed`.
size_t parse_choice(std::string_view subject, std::string_view text, std::span<const std::string_view> allowed);

}  // namespace pn::api
