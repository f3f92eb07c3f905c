#include "passes/passes.h"

#include "base/log.h"

namespace pn::passes {

bool run(Graph& graph, Choices& choices, std::span<const Pass> passes) {
  bool changed = false;
  for (const Pass& pass : passes) {
    const size_t nodes_before = graph.nodes.size();
    if (!pass.run(graph, choices)) continue;
    try {
      graph.tidy();
      graph.validate();
    } catch (const std::exception& error) {
      PN_BUG("the pass {} broke the graph: {}", pass.name, error.what());
    }
    log::verbose("Pass {}: {} -> {} nodes", pass.name, nodes_before, graph.nodes.size());
    changed = true;
  }
  return changed;
}

void optimize(Graph& graph, Choices& choices) {
  graph.tidy();
  run(graph, choices, {});
}

}  // namespace pn::passes
