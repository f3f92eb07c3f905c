#include "passes/passes.h"

#include "base/log.h"
#include "base/progress.h"

#define PN_PASS(name) \
  { #name, name }

namespace pn::passes {
namespace {

constexpr Pass kPrepare[] = {PN_PASS(split_maps)};
constexpr Pass kSimplify[] = {PN_PASS(fold_constants), PN_PASS(simplify_arithmetic), PN_PASS(drop_requantizing),
                              PN_PASS(simplify_views), PN_PASS(simplify_concats),    PN_PASS(share_subexpressions)};
// Before folding, which would hide a function's scale in some weights.
constexpr Pass kRecognise[] = {PN_PASS(fuse_activations), PN_PASS(fuse_normalizations), PN_PASS(fuse_attention)};
constexpr Pass kFold[] = {PN_PASS(fold_pads),    PN_PASS(fold_space_to_depth),    PN_PASS(fold_affine),
                          PN_PASS(trim_filters), PN_PASS(lower_conv_transpose),   PN_PASS(delay_monotonic),
                          PN_PASS(widen_pools),  PN_PASS(narrow_integer_products)};
// Hoisting moves whole Maps next to others, so they merge twice.
constexpr Pass kGroup[] = {PN_PASS(merge_maps),      PN_PASS(hoist_maps),     PN_PASS(fold_constants),
                           PN_PASS(merge_maps),      PN_PASS(merge_siblings), PN_PASS(simplify_views),
                           PN_PASS(simplify_concats)};

/// Each of these passes makes work for the others. The bound keeps the time linear.
void simplify(Graph& graph, Choices& choices) {
  constexpr int kMostRounds = 4;
  for (int round = 0; round < kMostRounds; ++round) {
    if (!run(graph, choices, kSimplify)) return;
  }
}

}  // namespace

bool run(Graph& graph, Choices& choices, std::span<const Pass> passes) {
  bool changed = false;
  for (const Pass& pass : passes) {
    check_stop();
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

void optimize(Graph& graph, Choices& choices, std::span<const Pass> early, std::span<const Pass> later) {
  graph.tidy();
  run(graph, choices, kPrepare);
  simplify(graph, choices);
  if (run(graph, choices, early)) simplify(graph, choices);
  if (run(graph, choices, kRecognise)) simplify(graph, choices);
  if (run(graph, choices, kFold)) simplify(graph, choices);
  if (run(graph, choices, later)) {
    run(graph, choices, kFold);
    simplify(graph, choices);
  }
  run(graph, choices, kGroup);
}

}  // namespace pn::passes
