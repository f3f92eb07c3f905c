// Parsed by hand, because trtexec's grammar fits no option library: switches ignore a value, values may be empty or
// start with a dash, --profile and --refPair give meaning to the order, and another builder's flags pass through.
#include "cli/verbs.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "cli/foreign_flags.h"

namespace pn::cli {
namespace {

std::vector<Verb>& verb_registry() {
  static std::vector<Verb> verbs;
  return verbs;
}

const Verb& named_verb(const std::string& name) {
  std::vector<std::string_view> known;
  for (const Verb& verb : verb_registry()) {
    if (!verb.name.empty() && verb.name == name) return verb;
    if (!verb.name.empty() && !verb.help.empty()) known.push_back(verb.name);
  }
  std::ranges::sort(known);
  fail("There is no verb '{}'. Choose one of {}, or give only flags, such as --onnx=FILE.", name,
       fmt::join(known, ", "));
}

/// Reads the flag at `position`, and moves past its value if that is the next word.
GivenFlag take_flag(const std::vector<std::string>& words, size_t& position) {
  const std::string& word = words[position];
  const size_t equals = word.find('=');
  GivenFlag given{word.substr(2, equals == std::string::npos ? equals : equals - 2), "", word};
  const Flag* flag = find_flag(given.name);
  if (equals != std::string::npos) {
    given.value = word.substr(equals + 1);
  } else if (flag && !flag->value.empty()) {
    if (position + 1 < words.size() && !words[position + 1].starts_with("--")) {
      given.value = words[++position];
      given.text += "=" + given.value;
    } else if (!flag->value.starts_with('[')) {
      fail("{} needs a value: {}={}.", word, word, flag->value);
    }
  }
  return given;
}

void check_flags(const std::vector<GivenFlag>& given) {
  const bool has_outside_builder = std::ranges::find(given, "builder", &GivenFlag::name) != given.end();
  for (const GivenFlag& one : given) {
    const Flag* flag = find_flag(one.name);
    if (!flag && !has_outside_builder) refuse_flag(one.name);
    if (flag && !flag->repeatable && std::ranges::count(given, one.name, &GivenFlag::name) > 1) {
      fail("--{} is given more than once. Keep one.", one.name);
    }
  }
}

void bind_operands(const Verb* verb, Arguments& arguments) {
  auto& operands = arguments.operands;
  if (verb && !verb->operand_flag.empty() && !operands.empty() && !arguments.has(verb->operand_flag)) {
    arguments.set(verb->operand_flag, operands.front());
    operands.erase(operands.begin());
  }
  if (!operands.empty() && !(verb && verb->more_operands)) {
    fail("Unexpected argument '{}'. Flags are written --name=value; --help lists them.", operands.front());
  }
}

const Verb* verb_selected_by_flags(const Arguments& arguments, bool named) {
  for (const Verb& verb : verb_registry()) {
    const auto is_given = [&](std::string_view flag) { return arguments.has(flag); };
    if (verb.name.empty() != named && std::ranges::any_of(verb.selected_by, is_given)) return &verb;
  }
  return nullptr;
}

}  // namespace

RegisterVerb::RegisterVerb(Verb verb) { verb_registry().push_back(std::move(verb)); }

const std::vector<Verb>& registered_verbs() { return verb_registry(); }

Command parse_command(std::vector<std::string> argv) {
  Command command{.arguments = {.argv = std::move(argv)}};
  Arguments& arguments = command.arguments;
  const std::vector<std::string>& words = arguments.argv;
  size_t position = 1;
  if (position < words.size() && !words[position].starts_with('-')) {
    arguments.verb = words[position++];
    command.verb = &named_verb(arguments.verb);
    for (const auto& [name, value] : command.verb->presets) {
      arguments.presets.push_back({std::string(name), std::string(value)});
    }
  }
  for (; position < words.size(); ++position) {
    if (words[position].starts_with("--")) {
      arguments.given.push_back(take_flag(words, position));
    } else if (words[position].size() > 1 && words[position].starts_with('-')) {
      refuse_flag(words[position].substr(1, words[position].find('=') - 1));
    } else {
      arguments.operands.push_back(words[position]);
    }
  }
  check_flags(arguments.given);
  bind_operands(command.verb, arguments);
  if (const Verb* outranking = verb_selected_by_flags(arguments, false)) command.verb = outranking;
  if (!command.verb) command.verb = verb_selected_by_flags(arguments, true);
  return command;
}

}  // namespace pn::cli
