#include "onnx/ports.h"

#include <algorithm>

#include "base/hash.h"
#include "onnx/definition.h"
#include "onnx/import.h"

namespace pn::importer {
namespace {

void rename_tensor(GraphDef& graph, const std::string& from, const std::string& to) {
  for (auto* names : {&graph.inputs, &graph.outputs}) std::ranges::replace(*names, from, to);
  for (auto& [name, tensor] : graph.initializers) name = name == from ? to : name;
  for (NodeDef& node : graph.nodes) {
    for (auto* names : {&node.inputs, &node.outputs}) std::ranges::replace(*names, from, to);
    node.reads.clear();
    for (Attribute& attribute : node.attributes) {
      for (GraphDef& inner : attribute.graphs) rename_tensor(inner, from, to);
    }
  }
}

NodeDef cast_node(const std::string& name, const std::string& from, const std::string& to, DType type) {
  constexpr std::pair<DType, int64_t> kNumbers[] = {
      {DType::F32, 1}, {DType::F16, 10}, {DType::F64, 11}, {DType::BF16, 16}};
  const auto* found = std::ranges::find(kNumbers, type, &std::pair<DType, int64_t>::first);
  if (found == std::end(kNumbers)) fail("An input or output of {} keeps its type. Remove its format.", name_of(type));
  return {.name = name,
          .type = "Cast",
          .opset = 13,
          .inputs = {from},
          .outputs = {to},
          .attributes = {{.name = "to", .integers = {found->second}}}};
}

/// Returns the changes, as text.
std::string retype_ports(ModelDef& model, bool are_inputs, const std::vector<std::optional<DType>>& types) {
  std::vector<Declaration>& ports = are_inputs ? model.inputs : model.outputs;
  const std::string_view role = are_inputs ? "input" : "output";
  if (types.size() > 1 && types.size() != ports.size()) {
    fail("{} {} formats are given, and the model has {} {}s. Give one for each, or one for all.", types.size(), role,
         ports.size(), role);
  }
  std::string changes;
  for (size_t i = 0; i < ports.size() && !types.empty(); ++i) {
    Declaration& port = ports[i];
    const DType type = types[types.size() == 1 ? 0 : i].value_or(port.type);
    if (type == port.type || (types.size() < ports.size() && is_float(type) != is_float(port.type))) continue;
    if (!is_float(type) || !is_float(port.type) ||
        std::ranges::count(are_inputs ? model.outputs : model.inputs, port.name, &Declaration::name) > 0) {
      fail("The {} '{}' is {}, and cannot become {}. Only real numbers that the model computes with change their type.",
           role, port.name, name_of(port.type), name_of(type));
    }
    const std::string inner = fmt::format("{} as {}", port.name, name_of(port.type));
    rename_tensor(model.graph, port.name, inner);
    (are_inputs ? model.graph.inputs : model.graph.outputs)[i] = port.name;
    const std::string node = fmt::format("{}/{}Format", port.name, role);
    model.graph.nodes.push_back(are_inputs ? cast_node(node, port.name, inner, port.type)
                                           : cast_node(node, inner, port.name, type));
    port.type = type;
    changes += fmt::format(" {} {}", node, name_of(type));
  }
  return changes;
}

}  // namespace

Model Model::with_port_types(const PortTypes& types) const {
  if (types.inputs.empty() && types.outputs.empty()) return *this;
  auto definition = std::make_shared<ModelDef>(*definition_);
  std::string changes = retype_ports(*definition, true, types.inputs);
  changes += retype_ports(*definition, false, types.outputs);
  if (changes.empty()) return *this;
  arrange(*definition);
  Model changed = *this;
  changed.definition_ = std::move(definition);
  changed.hash_ = sha256(hash_ + changes);
  return changed;
}

std::map<std::string, std::string> Model::result_names() const {
  std::map<std::string, std::string> names;
  for (const NodeDef& node : definition_->graph.nodes) names[node.name] = node.outputs.empty() ? "" : node.outputs[0];
  return names;
}

}  // namespace pn::importer
