#include "engine/work.h"

#include <algorithm>

namespace pn::engine {
namespace {

constexpr double kWorkPerElement = 10;  // In multiply-adds.

void add_work(Work& work, const Graph& graph, SymbolValues values) {
  const auto at = [&](const Size& size) { return static_cast<double>(std::max<int64_t>(size.at(values), 0)); };
  const auto count = [&](ValueId id) {
    double elements = 1;
    for (const Size& extent : graph[id].shape) elements *= at(extent);
    return elements;
  };
  for (const Node& node : graph.nodes) {
    double per_element = kWorkPerElement;
    if (node.as<op::Conv>() || node.as<op::ConvTranspose>()) {
      per_element += count(node.inputs[1]) / std::max(at(graph[node.inputs[1]].shape[0]), 1.0);
    } else if (node.as<op::MatMul>() || node.as<op::PackedMatMul>()) {
      per_element += at(graph[node.inputs[0]].shape.back());
    } else if (node.as<op::Attention>()) {
      per_element += 2 * at(graph[node.inputs[1]].shape[2]);
    } else if (node.as<op::Recurrent>()) {
      per_element += at(graph[node.inputs[1]].shape[1]);
    } else if (const auto* branch = node.as<op::If>()) {
      for (const op::Region* region : {&branch->then, &branch->otherwise}) add_work(work, *region->graph, values);
    } else if (const auto* loop = node.as<op::Loop>()) {
      add_work(work, *loop->body.graph, values);
    }
    if (node.outputs.empty()) continue;
    work.multiply_adds += per_element * count(node.outputs[0]);
    work.largest_tensor = std::max(work.largest_tensor, count(node.outputs[0]));
  }
  work.ports = 0;
  for (const auto* terminals : {&graph.inputs, &graph.outputs}) {
    for (const Terminal& terminal : *terminals) work.ports += count(terminal.value);
  }
}

}  // namespace

Work work_at(const Graph& graph, SymbolValues values) {
  Work work;
  add_work(work, graph, values);
  return work;
}

bool has_control_flow(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes, [](const Node& node) { return node.as<op::If>() || node.as<op::Loop>() || node.as<op::Measure>(); });
}

}  // namespace pn::engine
