// A verb is a preset over the table of flags, and a function. A file adds its own as a constant:
//
//   const RegisterVerb kInspect({.name = "inspect", .usage = "ENGINE", .operand_flag = "loadEngine", .run = inspect});
#pragma once

#include <utility>

#include "cli/flags.h"

namespace pn::cli {

struct Verb {
  std::string_view name;          // Empty: only `selected_by` reaches it, and it then outranks any named verb.
  std::string_view usage;         // Its operands, as the help shows them.
  std::string_view help;          // Empty: left out of the help.
  std::string_view operand_flag;  // The flag that its first operand stands for.
  bool more_operands = false;     // Whether it takes further ones, in Arguments::operands.
  /// Fallbacks that differ from the table's. They apply only where the verb is named.
  std::vector<std::pair<std::string_view, std::string_view>> presets;
  /// With no verb named, any of these flags selects it.
  std::vector<std::string_view> selected_by;
  /// Whether "&&&& RUNNING" and "&&&& PASSED" lines frame its output.
  bool banners = true;
  /// Returns the exit status, or throws Error.
  int (*run)(const Arguments&) = nullptr;
};

struct RegisterVerb {
  explicit RegisterVerb(Verb verb);
};

const std::vector<Verb>& registered_verbs();

struct Command {
  const Verb* verb = nullptr;  // Null: behave as trtexec does.
  Arguments arguments;
};

/// Takes `--name`, `--name=value` and `--name value`. Throws Error for an unknown or repeated flag, except that with
/// --builder, unknown flags belong to that program and are kept in Arguments::given.
Command parse_command(std::vector<std::string> argv);

/// The whole program, for main() and for the Python package's command.
int run_program(std::vector<std::string> argv);

}  // namespace pn::cli
