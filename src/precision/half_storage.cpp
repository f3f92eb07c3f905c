#include "precision/half_storage.h"

#include "precision/weights.h"

namespace pn::precision {

void choose_half_storage(Graph& graph, const Owners& owners, const Hazards& hazards, const std::vector<Layer>& layers,
                         DType around_eight_bit) {
  std::vector<DType> layer_types(graph.nodes.size(), DType::F32);
  for (const Layer& layer : layers) layer_types[layer.node] = layer.type;
  // The type of the layers that each owner leads to, whether or not it can be stored in it.
  std::vector<DType> leads_to(graph.values.size(), DType::F32);
  std::vector<DType> storage(graph.values.size(), DType::F32);

  const auto choose = [&](ValueId owner) {
    std::optional<DType> multiplied_in;
    bool sets_layer_type =
        false;  // A product rounds its first input by itself, but multiplies in the type of its second.
    for (const auto& [id, operand] : owners.reads(owner)) {
      const Node& reader = graph.nodes[id];
      DType type = is_layer(reader) ? layer_types[id] : leads_to[reader.outputs[0]];
      if (is_layer(reader) && operand >= factor_count(reader)) continue;
      if (is_eight_bit(type)) {
        type = operand == 0 ? around_eight_bit : DType::F32;
      } else if (is_layer(reader)) {
        multiplied_in = multiplied_in.value_or(type) == type ? type : DType::F32;
        sets_layer_type |= operand > 0 || reader.as<op::Attention>();
      }
      if (is_eight_bit(layer_types[id]) && operand == 1) multiplied_in = DType::F32;
      if (type != DType::F32 && leads_to[owner] != DType::F16) leads_to[owner] = type;
    }
    if (multiplied_in) leads_to[owner] = *multiplied_in;
    if (owners.is_terminal(owner) || graph[owner].type != DType::F32) return;
    if (hazards.must_be_exact(owner) && !sets_layer_type) return;
    if (multiplied_in || hazards.allow_storage(owner, leads_to[owner])) storage[owner] = leads_to[owner];
  };
  // A tidy graph numbers each value after the operands of its node.
  for (ValueId id = std::ssize(graph.values); id-- > 0;) {
    if (owners[id] == id) choose(id);
  }

  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    Value& value = graph[id];
    if (storage[id] == DType::F32) continue;
    value.type = storage[id];
    if (value.constant) value.constant = narrowed(*value.constant, value.type);
  }
  relabel_views(graph);
}

}  // namespace pn::precision
