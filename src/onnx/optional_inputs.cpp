#include "onnx/optional_inputs.h"

#include <algorithm>
#include <functional>

namespace pn::importer {
namespace {

constexpr size_t kMostSettings = 8;
constexpr int64_t kMostElementsOfASetting = 4096;
constexpr const char* kSeedName = "random_seed";

/// `in_loop` is whether a Loop or a Scan holds the node.
void for_each_node(GraphDef& graph, const std::function<void(NodeDef&, bool in_loop)>& visit, bool in_loop = false) {
  for (NodeDef& node : graph.nodes) {
    visit(node, in_loop);
    for (Attribute& attribute : node.attributes) {
      for (GraphDef& inner : attribute.graphs) for_each_node(inner, visit, in_loop || node.type != "If");
    }
  }
}

bool is_any_of(const NodeDef& node, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, node.type) > 0;
}

void append_input(ModelDef& model, OptionalInput input) {
  model.graph.inputs.push_back(input.name);
  model.optional_inputs.push_back(std::move(input));
}

}  // namespace

void add_optional_tensor(ModelDef& model, const Declaration& input) {
  if (!input.is_static()) {
    fail("The optional input '{}' is {}. Export it with a fixed shape, or as a plain input.", input.name, input.text());
  }
  const std::string presence = input.name + " is given";
  for_each_node(model.graph, [&](NodeDef& node, bool /*in_loop*/) {
    if (std::ranges::count(node.inputs, input.name) == 0) return;
    if (node.type == "OptionalHasElement") {
      node.type = "Identity";
      node.inputs = {presence};
    } else if (node.type == "OptionalGetElement") {
      node.inputs = {input.name, presence};
    } else {
      fail("The {} passes the optional input '{}' on, which is not supported. Export it as a plain input.",
           node.label(), input.name);
    }
  });
  std::erase(model.graph.inputs, input.name);
  append_input(model, {input.name, OptionalInput::Kind::Value, Tensor(input.type, input.shape())});
  append_input(model, {presence, OptionalInput::Kind::Presence, Tensor(DType::Bool, {})});
}

void add_inputs_with_defaults(ModelDef& model, const std::set<std::string>& listed) {
  if (listed.empty() || listed.size() > kMostSettings) return;
  std::set<std::string> constants;
  bool lists_weights = false;
  for_each_node(model.graph, [&](NodeDef& node, bool /*in_loop*/) {
    if (is_any_of(node, {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Clip", "Where", "Equal", "Less",
                         "LessOrEqual", "Greater", "GreaterOrEqual"})) {
      return;
    }
    for (const std::string& name : node.inputs) {
      if (!listed.contains(name)) continue;
      constants.insert(name);
      lists_weights |= is_any_of(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"});
    }
  });
  if (lists_weights) return;
  std::erase_if(model.graph.initializers, [&](const auto& initializer) {
    const auto& [name, tensor] = initializer;
    // Integers are mostly sizes, which would then change from run to run.
    const bool is_setting = listed.contains(name) && !constants.contains(name) && tensor.count() > 0 &&
                            tensor.count() <= kMostElementsOfASetting &&
                            (is_float(tensor.type()) || tensor.type() == DType::Bool);
    if (is_setting) append_input(model, {name, OptionalInput::Kind::Value, tensor});
    return is_setting;
  });
}

void add_random_seed(ModelDef& model) {
  const auto is_taken = [&](const std::string& name) {
    bool taken = std::ranges::count(model.graph.inputs, name) > 0;
    for (const auto& initializer : model.graph.initializers) taken |= initializer.first == name;
    for_each_node(model.graph,
                  [&](NodeDef& node, bool /*in_loop*/) { taken |= std::ranges::count(node.outputs, name) > 0; });
    return taken;
  };
  std::string seed;
  int64_t streams = 0;
  bool all_are_seeded = true;
  std::vector<NodeDef*> drawing;
  for_each_node(model.graph, [&](NodeDef& node, bool in_loop) {
    if (!is_any_of(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"}))
      return;
    // In a loop it goes without, and is refused.
    if (!in_loop) drawing.push_back(&node);
  });
  if (drawing.empty()) return;
  for (seed = kSeedName; is_taken(seed);) seed += '_';
  for (NodeDef* node : drawing) {
    node->inputs.resize(1);
    node->inputs.push_back(seed);
    all_are_seeded &= std::ranges::count(node->attributes, "seed", &Attribute::name) > 0;
    node->attributes.push_back({.name = kRandomStream, .integers = {streams++}});
  }
  append_input(model, {seed, all_are_seeded ? OptionalInput::Kind::RepeatableSeed : OptionalInput::Kind::Seed,
                       Tensor(DType::I64, {})});
}

}  // namespace pn::importer
