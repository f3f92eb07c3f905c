#include "runtime/state_pairs.h"

#include "graph/symbols.h"

namespace pn::engine {
namespace {

/// As Optimum, ONNX Runtime GenAI, Silero, sherpa-onnx and PyTorch's recurrent layers name them.
constexpr std::pair<std::string_view, std::string_view> kUsualPairs[] = {{"past_key_values*", "present*"},
                                                                         {"past*", "present*"},
                                                                         {"*_in", "*_out"},
                                                                         {"in_*", "out_*"},
                                                                         {"*", "new_*"},
                                                                         {"*", "next_*"},
                                                                         {"*state", "*stateN"},
                                                                         {"h", "hn"},
                                                                         {"c", "cn"},
                                                                         {"h0", "hn"},
                                                                         {"c0", "cn"}};

/// Names such as "audio_in" and "audio_out" make no state, so those need one of these words too.
constexpr std::string_view kStateWords[] = {"state", "cache", "past", "hidden", "cell", "memory"};

/// The output that the rule gives for this input, if it applies.
std::optional<std::string> partner_of(std::string_view input, std::string_view from, std::string_view to) {
  const size_t star = from.find('*');
  if (star == std::string_view::npos) return input == from ? std::optional<std::string>(to) : std::nullopt;
  if (input.size() + 1 < from.size() || !input.starts_with(from.substr(0, star)) ||
      !input.ends_with(from.substr(star + 1))) {
    return std::nullopt;
  }
  return std::string(to).replace(to.find('*'), 1, input.substr(star, input.size() + 1 - from.size()));
}

std::optional<size_t> output_for(std::string_view input, const std::vector<Port>& outputs, std::string_view from,
                                 std::string_view to) {
  const auto output = std::ranges::find(outputs, partner_of(input, from, to).value_or(""), &Port::name);
  return output == outputs.end() ? std::nullopt : std::optional<size_t>(output - outputs.begin());
}

bool can_feed(const Port& output, const Port& input) {
  return output.type == input.type && output.shape.size() == input.shape.size();
}

bool sounds_like_state(const std::string& name) {
  return name.starts_with("h_") || name.starts_with("c_") || name == "h" || name == "c" || name == "h0" ||
         name == "c0" ||
         std::ranges::any_of(kStateWords, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

std::vector<StatePair> usual_pairs(const std::vector<Port>& inputs, const std::vector<Port>& outputs) {
  std::vector<StatePair> pairs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!sounds_like_state(inputs[i].name)) continue;
    for (const auto& [from, to] : kUsualPairs) {
      const std::optional<size_t> output = output_for(inputs[i].name, outputs, from, to);
      if (!output || !can_feed(outputs[*output], inputs[i])) continue;
      if (std::ranges::count(pairs, *output, &StatePair::output) == 0) pairs.push_back({i, *output});
      break;
    }
  }
  return pairs;
}

/// Names may hold colons themselves, as in "state:0:next:0", so each colon is tried.
std::vector<StatePair> pairs_of_rule(const std::vector<Port>& inputs, const std::vector<Port>& outputs,
                                     std::string_view rule) {
  std::vector<StatePair> pairs;
  for (size_t colon = rule.find(':'); colon != std::string_view::npos && pairs.empty();
       colon = rule.find(':', colon + 1)) {
    const std::string_view from = rule.substr(0, colon);
    const std::string_view to = rule.substr(colon + 1);
    if (std::ranges::count(from, '*') > 1 || std::ranges::count(from, '*') != std::ranges::count(to, '*')) continue;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<size_t> output = output_for(inputs[i].name, outputs, from, to);
      if (!output) continue;
      if (!can_feed(outputs[*output], inputs[i])) {
        fail("--state: '{}' cannot feed '{}', since their types or ranks differ. Name another pair.",
             outputs[*output].name, inputs[i].name);
      }
      pairs.push_back({i, *output});
    }
  }
  if (pairs.empty()) {
    fail("--state: '{}' names no input with an output. Write INPUT:OUTPUT, with one * on both sides or none.", rule);
  }
  return pairs;
}

}  // namespace

std::vector<StatePair> state_pairs(const std::vector<Port>& inputs, const std::vector<Port>& outputs,
                                   std::string_view wanted) {
  if (wanted.empty()) return usual_pairs(inputs, outputs);
  std::vector<StatePair> pairs;
  for (std::string_view rest = wanted == "none" ? "" : wanted; !rest.empty();) {
    rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
    const std::string_view rule = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rule.size() + 1, rest.size()));
    for (const StatePair& pair : pairs_of_rule(inputs, outputs, rule)) {
      if (std::ranges::count(pairs, pair.input, &StatePair::input) > 0) {
        fail("--state names the input '{}' twice. Give it one output.", inputs[pair.input].name);
      }
      if (std::ranges::count(pairs, pair.output, &StatePair::output) > 0) {
        fail("--state names the output '{}' twice. Give it one input.", outputs[pair.output].name);
      }
      pairs.push_back(pair);
    }
  }
  return pairs;
}

std::vector<StatePair> state_pairs(const Engine& engine) {
  const auto wanted = engine.sections.find(kStateSection);
  return state_pairs(engine.inputs(), engine.outputs(), wanted == engine.sections.end() ? "" : wanted->second);
}

InputShapes with_first_state(const Signature& signature, const std::vector<StatePair>& pairs, InputShapes shapes) {
  std::vector<int64_t> values(typical_values(signature.symbols).size(), kUnsolved);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (std::ranges::count(pairs, i, &StatePair::input) == 0) solve_sizes(signature.inputs[i].shape, shapes[i], values);
  }
  for (const auto& [input, output] : pairs) {
    const SizedPort& port = signature.inputs[input];
    shapes[input].clear();
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const Size& extent = port.shape[axis];
      const bool is_tied = !extent.is_number() && values[extent.symbols()[0].index] != kUnsolved;
      const Size& next = signature.outputs[output].shape[axis];
      if (!is_tied && extent.low() > 0 && signature.knows(next) && next != extent) {
        fail(
            "A session starts with an empty '{}', but the engine needs {} or more on its axis {}. Build it with no "
            "shapes set, or with 0 there in --minShapes.",
            port.name, extent.low(), axis);
      }
      shapes[input].push_back(is_tied ? extent.at(values) : extent.low());
    }
  }
  return shapes;
}

}  // namespace pn::engine
