// The frame around every verb: help, the banner lines, and the one place where an error becomes an exit status.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "cli/file_clashes.h"
#include "cli/idle_flags.h"
#include "cli/trtexec.h"
#include "cli/verbs.h"

namespace pn::cli {
namespace {

const RegisterFlags kGeneralFlags("General", {
                                                 {.name = "help", .help = "Print this help."},
                                                 {.name = "version", .help = "Print the version."},
                                                 {.name = "verbose", .help = "Log in detail."},
                                             });

void print_wrapped(std::string_view left, std::string_view text) {
  constexpr size_t kIndent = 34;
  constexpr size_t kWidth = 120;
  std::string line = fmt::format("  {:<{}}", left, kIndent - 3);
  for (const std::string& word : split_list(text, ' ')) {
    if (line.size() + word.size() >= kWidth) fmt::print("{}\n", std::exchange(line, std::string(kIndent - 1, ' ')));
    line += " " + word;
  }
  fmt::print("{}\n", line);
}

void print_flag(const Flag& flag) {
  std::string spelling = fmt::format("--{}", flag.name);
  if (flag.value.starts_with('[')) {
    spelling += fmt::format("[={}", flag.value.substr(1));
  } else if (!flag.value.empty()) {
    spelling += fmt::format("={}", flag.value);
  }
  print_wrapped(spelling, flag.fallback.empty() ? flag.help : fmt::format("{} Default: {}.", flag.help, flag.fallback));
}

void print_help() {
  fmt::print(
      "Pacenote compiles an ONNX model into an engine, and searches for the fastest one that stays accurate.\n\n"
      "Usage: pacenote VERB ... [flags]\n"
      "       pacenote --onnx=MODEL | --loadEngine=ENGINE [flags]    (as trtexec)\n\nVerbs\n");
  std::vector<Verb> verbs = registered_verbs();
  std::ranges::sort(verbs, {}, &Verb::name);
  for (const Verb& verb : verbs) {
    if (verb.name.empty() || verb.help.empty()) continue;
    std::string text(verb.help);
    if (!verb.presets.empty()) text += " Implies";
    for (const auto& [name, value] : verb.presets) text += fmt::format(" --{}={}", name, value);
    print_wrapped(fmt::format("{} {}", verb.name, verb.usage), text);
  }
  std::vector<FlagGroup> groups = flag_groups();
  std::ranges::sort(groups, {}, &FlagGroup::title);
  for (const FlagGroup& group : groups) {
    if (std::ranges::all_of(group.flags, [](const Flag& flag) { return flag.help.empty(); })) continue;
    fmt::print("\n{}\n", group.title);
    for (const Flag& flag : group.flags) {
      if (!flag.help.empty()) print_flag(flag);
    }
  }
}

/// Scripts match these lines, so they keep trtexec's shape, and without a verb its name.
void print_banner(std::string_view state, const Arguments& arguments) {
  fmt::print("&&&& {} {} [Pacenote v{}] # {}\n", state, arguments.verb.empty() ? "TensorRT.trtexec" : "pacenote",
             PACENOTE_VERSION, fmt::join(arguments.argv, " "));
  std::fflush(stdout);
}

template <class Work>
int status_of(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    log::error("Out of host memory. Use smaller shapes, or a machine with more memory.");
  } catch (const std::exception& error) {
    log::error("{}", error.what());
  }
  return 1;
}

int run_command(const Command& command) {
  const auto& [verb, arguments] = command;
  if (arguments.has("verbose")) log::set_level(log::Level::Verbose);
  const bool banners = !verb || verb->banners;
  if (banners) print_banner("RUNNING", arguments);
  const int status = status_of([&] {
    if (!command.arguments.has("tuningWorker")) {
      check_file_clashes(command.arguments);
      warn_of_idle_flags(command);
    }
    return (command.verb ? command.verb->run : run_as_trtexec)(command.arguments);
  });
  if (banners) print_banner(status == 0 ? "PASSED" : "FAILED", arguments);
  return status;
}

}  // namespace

int run_program(std::vector<std::string> argv) {
  const auto asks = [&](std::string_view word) { return std::ranges::find(argv, word) != argv.end(); };
  const int status = status_of([&] {
    if (argv.size() <= 1 || asks("--help") || asks("-h") || argv[1] == "help") {
      print_help();
    } else if (asks("--version")) {
      fmt::print("pacenote {}\n", PACENOTE_VERSION);
    } else {
      return run_command(parse_command(std::move(argv)));
    }
    return 0;
  });
  std::fflush(stdout);
  return status;
}

}  // namespace pn::cli
