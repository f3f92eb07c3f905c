// A max-pool of a max-pool is one wider max-pool of the source. The levels of a pooling pyramid then do more work, but
// no longer wait for each other.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kWidenPools({.name = "widen_pools",
                        .values = {"off", "on"},
                        .help = "Compute each level of a max-pooling pyramid from its source, side by side."});

constexpr int64_t kWidestPool = 16;

/// Each window covers its own position, so that clipping at the border loses nothing.
bool is_sliding_maximum(const Node* node) {
  const op::Pool* pool = node ? node->as<op::Pool>() : nullptr;
  if (!pool || pool->combine != op::Combine::Max) return false;
  const op::Window& window = pool->window;
  return std::ranges::all_of(identity_order(std::ssize(pool->kernel)), [&](int64_t axis) {
    return window.strides[axis] == 1 && window.dilations[axis] == 1 &&
           window.pad_before[axis] + window.pad_after[axis] + 1 == pool->kernel[axis];
  });
}

ValueId widen_pool(Rewriter& graph, const Node& node) {
  const Node* first = is_sliding_maximum(&node) ? graph.producer(node.inputs[0]) : nullptr;
  if (!is_sliding_maximum(first)) return kNone;
  op::Pool wide = *node.as<op::Pool>();
  const op::Pool& inner = *first->as<op::Pool>();
  for (size_t axis = 0; axis < wide.kernel.size(); ++axis) {
    wide.kernel[axis] += inner.kernel[axis] - 1;
    wide.window.pad_before[axis] += inner.window.pad_before[axis];
    wide.window.pad_after[axis] += inner.window.pad_after[axis];
  }
  return std::ranges::max(wide.kernel) <= kWidestPool ? graph.add(std::move(wide), first->inputs) : kNone;
}

}  // namespace

bool widen_pools(Graph& graph, Choices& choices) {
  return choices.on(kWidenPools) && Rewriter::sweep(graph, "wide", widen_pool);
}

}  // namespace pn::passes
