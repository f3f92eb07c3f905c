#include "onnx/lowering/scope.h"

#include "onnx/lowering/emitter.h"
#include "onnx/lowering/operator.h"

namespace pn::importer {

Scope::Scope(const GraphDef& graph, const Vals& arguments, const Scope* outer) : graph_(graph), outer_(outer) {
  if (arguments.size() != graph.inputs.size()) {
    fail("A graph with {} inputs was given {}.", graph.inputs.size(), arguments.size());
  }
  for (const auto& [name, tensor] : graph.initializers) values_[name] = Val(tensor, name);
  for (size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs[i]] = arguments[i];
  for (const std::string& name : graph.outputs) ++readers_left_[name];
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : node.reads) ++readers_left_[name];
  }
}

Vals Scope::lower_all() {
  for (const NodeDef& node : graph_.nodes) {
    lower(node);
    release_inputs(node);
  }
  Vals outputs;
  for (const std::string& name : graph_.outputs) outputs.push_back(*find(name));
  return outputs;
}

void Scope::lower(const NodeDef& node) {
  Vals inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Val() : *find(name));
  const Call call(node, std::move(inputs), *this);
  const Operator& definition = operator_for(node);
  Emitter::current().begin_node(node.name, node.type);
  try {
    const Vals results = definition.one ? Vals{definition.one(call)} : definition.several(call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (call.wants(i) && (i >= results.size() || !results[i])) unsupported(fmt::format("Its output {}", i));
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (call.wants(i)) values_[node.outputs[i]] = results[i];
    }
  } catch (const Error& error) {
    fail("In {}: {}", node.label(), error.what());
  } catch (NeedsNumber& need) {
    if (need.node.empty()) need.node = node.label();
    throw;
  }
}

void Scope::release_inputs(const NodeDef& node) {
  for (const std::string& name : node.reads) {
    if (--readers_left_[name] == 0) values_.erase(name);
  }
}

const Val* Scope::find(const std::string& name) const {
  if (const auto found = values_.find(name); found != values_.end()) return &found->second;
  return outer_ ? outer_->find(name) : nullptr;
}

}  // namespace pn::importer
