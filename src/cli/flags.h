// The one table of flags, spelled as trtexec spells them. A file adds its own group of flags as a constant:
//
//   const RegisterFlags kReportFlags("Reports", {{.name = "exportTimes", .value = "FILE", .help = "..."}});
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pn::cli {

struct Flag {
  std::string_view name;      // Without the dashes.
  std::string_view value;     // Its placeholder in the help. Empty: a switch. In [brackets]: the value is optional.
  std::string_view fallback;  // The value when the flag is not given.
  std::string_view help;      // Empty: left out of the help.
  bool repeatable = false;
};

struct FlagGroup {
  std::string_view title;
  std::vector<Flag> flags;
};

struct RegisterFlags {
  RegisterFlags(std::string_view title, const std::vector<Flag>& flags);
};

const std::vector<FlagGroup>& flag_groups();
/// Null if no flag has that name.
const Flag* find_flag(std::string_view name);

struct GivenFlag {
  std::string name;
  std::string value;
  /// "--name=value", or "--name" where there is no value.
  std::string text;
};

/// A command line. Asking about an undeclared flag is a bug; a malformed value throws Error naming the flag.
class Arguments {
 public:
  std::vector<std::string> argv;   // As typed, with the program first.
  std::string verb;                // Empty if there is none.
  std::vector<GivenFlag> given;    // In order. A verb's first operand appears here, as the flag that it stands for.
  std::vector<GivenFlag> presets;  // The verb's own fallbacks.
  std::vector<std::string> operands;

  [[nodiscard]] bool has(std::string_view name) const;
  /// The last value given, else the verb's preset, else the flag's fallback.
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] int64_t integer(std::string_view name, int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  /// Always finite.
  [[nodiscard]] double number(std::string_view name, double least = -1e300, double most = 1e300) const;
  /// The value, which must be one of `allowed`.
  [[nodiscard]] std::string choice(std::string_view name, const std::vector<std::string_view>& allowed) const;
  /// Replaces the flag's value, or adds the flag.
  void set(std::string_view name, std::string_view value);
};

/// The two that Arguments uses, for values inside a list.
int64_t parse_integer(std::string_view flag, std::string_view text, int64_t least, int64_t most);
double parse_number(std::string_view flag, std::string_view text, double least, double most);
/// An empty text has no items.
std::vector<std::string> split_list(std::string_view text, char separator = ',');

}  // namespace pn::cli
