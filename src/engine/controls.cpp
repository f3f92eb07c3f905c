#include "engine/controls.h"

#include <set>

#include "engine/work.h"

namespace pn::engine {
namespace {

constexpr int64_t kMostControlElements = 4;
constexpr size_t kMostControlSettings = 8;

bool is_tiny(const Value& value) { return value.count().is_number() && value.count().number() <= kMostControlElements; }

/// Appends the integers that the graph tests `input` for, or a tiny value that is computed from it.
void add_compared(const Graph& graph, ValueId input, std::vector<double>& found) {
  std::set<ValueId> derived{input};
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return derived.contains(id); })) continue;
    if (const auto* branch = node.as<op::If>()) {
      for (size_t i = 1; i < node.inputs.size(); ++i) {
        if (!derived.contains(node.inputs[i])) continue;
        for (const Graph* region : {branch->then.graph.get(), branch->otherwise.graph.get()}) {
          add_compared(*region, region->inputs[i - 1].value, found);
        }
      }
    }
    if (node.outputs.empty() || !is_tiny(graph[node.outputs[0]])) continue;
    derived.insert(node.outputs[0]);
    const auto* map = node.as<op::Map>();
    if (map == nullptr || std::ranges::count(map->expr.code, Fn::Equal, &Instruction::function) == 0) continue;
    for (const Instruction& step : map->expr.code) {
      if (step.function == Fn::Constant && !is_float(step.type)) found.push_back(static_cast<double>(step.integer));
    }
    for (const ValueId id : node.inputs) {
      if (graph[id].constant && graph[id].constant->count() > 0) found.push_back(graph[id].constant->real(0));
    }
  }
}

}  // namespace

std::vector<Examples> control_settings(const Graph& graph) {
  if (!has_control_flow(graph)) return {{}};
  std::vector<std::vector<double>> choices(graph.required_inputs());
  Examples likeliest(choices.size());
  Examples compared(choices.size());
  const auto example = [&](size_t input, double value) {
    return Tensor::filled(graph[graph.inputs[input].value].type, {}, value);
  };
  for (size_t i = 0; i < choices.size(); ++i) {
    const Value& input = graph[graph.inputs[i].value];
    // A speed picks no branch, and another would only repeat the longest runs.
    if (!is_tiny(input) || (is_float(input.type) && graph.inputs[i].name.ends_with("speed"))) continue;
    if (!is_float(input.type)) add_compared(graph, graph.inputs[i].value, choices[i]);
    if (!choices[i].empty()) compared[i] = example(i, choices[i][0]);
    for (const double plain : is_float(input.type) ? std::vector{1.0, 0.5} : std::vector{1.0, 0.0, 8.0}) {
      const bool is_new = std::ranges::count(choices[i], plain) == 0 && (input.type != DType::Bool || plain <= 1);
      if (is_new) choices[i].push_back(plain);
    }
    likeliest[i] = example(i, choices[i][0]);
  }
  const auto sets_any = [](const Examples& setting) {
    return std::ranges::any_of(setting, &std::optional<Tensor>::has_value);
  };
  std::vector<Examples> settings{{}};
  if (sets_any(likeliest)) settings.push_back(likeliest);
  if (sets_any(compared)) settings.insert(settings.begin(), compared);
  for (size_t i = 0; i < choices.size(); ++i) {
    for (size_t choice = 1; choice < choices[i].size() && settings.size() < kMostControlSettings; ++choice) {
      settings.emplace_back(likeliest)[i] = example(i, choices[i][choice]);
    }
  }
  return settings;
}

std::vector<Examples> made_up_settings(const Graph& graph) {
  std::vector<Examples> settings = control_settings(graph);
  for (size_t i = 0; i < graph.required_inputs() && has_control_flow(graph); ++i) {
    const auto& [name, id] = graph.inputs[i];
    const bool sets_pace = name.ends_with("speed") || name.ends_with("scale") || name.ends_with("scales");
    if (!sets_pace || !is_tiny(graph[id]) || !is_float(graph[id].type)) continue;
    for (Examples& setting : settings) {
      setting.resize(graph.required_inputs());
      setting[i] = Tensor::filled(graph[id].type, {}, 1);
    }
  }
  return settings;
}

Examples examples_from(const Graph& graph, const std::vector<Tensor>& sample) {
  Examples examples(sample.size());
  for (size_t i = 0; i < sample.size(); ++i) {
    const Tensor& input = sample[i];
    if (input.count() == 0) continue;
    if (is_tiny(graph[graph.inputs[i].value]) && has_control_flow(graph)) {
      examples[i] = Tensor::from_bytes(input.type(), input.shape(), input.bytes());
    } else if (input.type() == DType::I32 || input.type() == DType::I64) {
      // Made-up integers are 0 and 1.
      const int64_t least = std::ranges::min(input.integers());
      if (least > 1) examples[i] = Tensor::filled(input.type(), {}, static_cast<double>(least));
    }
  }
  return examples;
}

std::vector<Tensor> with_examples(std::vector<Tensor> inputs, const Examples& examples) {
  for (size_t i = 0; i < std::min(inputs.size(), examples.size()); ++i) {
    const std::optional<Tensor>& example = examples[i];
    if (!example || example->count() == 0) continue;
    inputs[i] = Tensor(inputs[i].type(), inputs[i].shape());
    for (int64_t k = 0; k < inputs[i].count(); ++k) inputs[i].set_real(k, example->real(k % example->count()));
  }
  return inputs;
}

}  // namespace pn::engine
