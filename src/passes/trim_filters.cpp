// On a small map, the outer taps of a wide or dilated filter never leave the padding. They add nothing, so they go.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kTrimFilters({.name = "trim_filters", .help = "Drop the taps of a filter that only ever read padding."});

ValueId trim_filter(Rewriter& graph, const Node& node) {
  if (!node.as<op::Conv>() || !graph.constant(node.inputs[1])) return kNone;
  op::Conv conv = *node.as<op::Conv>();
  op::Window& window = conv.window;
  const Shape filter = graph.shape(node.inputs[1]).numbers();
  op::Slice kept{Shape(filter.size(), 0), Shape(filter.size(), 1), filter};
  for (size_t i = 0; i < window.strides.size(); ++i) {
    const int64_t step = window.dilations[i];
    // What is idle on the largest map is idle on all.
    const int64_t travel = (std::min(graph.shape(node.outputs[0])[i + 2].high(), kMaxElements) - 1) * window.strides[i];
    const int64_t reach = (filter[i + 2] - 1) * step + 1 - window.pad_before[i];
    // `gap` is how far the outermost tap stays from the input, at its nearest.
    const auto idle_taps = [step](int64_t gap, int64_t padding) {
      return gap > 0 ? std::min(ceil_div(gap, step), padding / step) : 0;
    };
    const int64_t before = idle_taps(window.pad_before[i] - travel, window.pad_before[i]);
    const int64_t after = idle_taps(reach - graph.shape(node.inputs[0])[i + 2].high(), window.pad_after[i]);
    if (before + after >= filter[i + 2]) return kNone;
    kept.starts[i + 2] = before;
    kept.shape[i + 2] -= before + after;
    window.pad_before[i] -= before * step;
    window.pad_after[i] -= after * step;
    if (kept.shape[i + 2] == 1) window.dilations[i] = 1;
  }
  if (kept.shape == filter) return kNone;
  return graph.add(std::move(conv), {node.inputs[0], graph.add(std::move(kept), {node.inputs[1]}), node.inputs[2]});
}

}  // namespace

bool trim_filters(Graph& graph, Choices& choices) {
  return choices.on(kTrimFilters) && Rewriter::sweep(graph, "trimmed", trim_filter);
}

}  // namespace pn::passes
