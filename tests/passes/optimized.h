#pragma once

#include <gmock/gmock.h>

#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/blocks.h"

namespace pn::test {

/// Runs the standard passes and any `later` ones, and expects the results to stay the same, at several sizes if they
/// are open.
inline Graph optimized(const Graph& original, const std::string& route = "", double tolerance = 2e-5,
                       std::span<const passes::Pass> later = {}) {
  Graph graph = original;
  Choices choices(Route::parse(route));
  passes::optimize(graph, choices, {}, later);
  for (const std::vector<int64_t>& sizes : telling_sizes(original, 2)) {
    const std::vector<Tensor> inputs = random_inputs(original, 1, sizes);
    EXPECT_TRUE(close(reference::evaluate(graph, inputs), reference::evaluate(original, inputs), tolerance))
        << route << " at " << shape_text(sizes) << "\n"
        << original.text() << "became\n"
        << graph.text();
  }
  return graph;
}

/// The nodes in order, such as "Conv silu($0) Reshape".
inline std::string outline(const Graph& graph, bool with_views = true) {
  std::string text;
  for (const Node& node : graph.nodes) {
    if (is_view(node.op) && !with_views) continue;
    const auto* map = node.as<op::Map>();
    text += (text.empty() ? "" : " ") + (map ? map->expr.text() : std::string(name_of(node.op)));
  }
  return text;
}

}  // namespace pn::test
