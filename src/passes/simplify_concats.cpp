// Cancels joining against splitting: a slice of a Concat reads the part itself, and neighbouring slices of one tensor
// are joined without moving them.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kSimplifyConcats({.name = "simplify_concats",
                             .help = "Cancel a concatenation against the splits before and after it."});

/// Flattening copies a list of parts, so it stops here to stay linear.
constexpr size_t kMostParts = 64;

/// The part of a Concat that holds all of a slice of it; `slice` becomes a slice of that part.
ValueId part_holding(const Rewriter& graph, const Node& concat, op::Slice& slice) {
  const int64_t axis = concat.as<op::Concat>()->axis;
  const Size reach = (slice.shape[axis] - 1) * slice.steps[axis];
  const bool forward = slice.steps[axis] > 0;
  Size& start = slice.starts[axis];
  for (const ValueId part : concat.inputs) {
    const Size& extent = graph.shape(part)[axis];
    if (!surely_at_most(0, forward ? start : start + reach)) break;
    if (surely_less(forward ? start + reach : start, extent)) return part;
    start -= extent;
  }
  return kNone;
}

ValueId slice_of_concat(Rewriter& graph, const Node& node, op::Slice slice) {
  const Node* transpose = graph.made_by<op::Transpose>(node.inputs[0]);
  const Node* concat = graph.made_by<op::Concat>(transpose ? transpose->inputs[0] : node.inputs[0]);
  if (!concat) return kNone;
  if (transpose) {
    const op::Slice after = slice;
    const Shape& order = transpose->as<op::Transpose>()->order;
    for (size_t axis = 0; axis < order.size(); ++axis) {
      slice.starts[order[axis]] = after.starts[axis];
      slice.steps[order[axis]] = after.steps[axis];
      slice.shape[order[axis]] = after.shape[axis];
    }
  }
  const ValueId part = part_holding(graph, *concat, slice);
  if (part == kNone) return kNone;
  const ValueId piece = graph.add(std::move(slice), {part});
  return transpose ? graph.add(transpose->op, {piece}) : piece;
}

/// One slice for both, if `second` goes on along the axis where `first` ends.
ValueId join_slices(Rewriter& graph, ValueId first, ValueId second, int64_t axis) {
  const Node* a = graph.made_by<op::Slice>(first);
  const Node* b = graph.made_by<op::Slice>(second);
  if (!a || !b || a->inputs != b->inputs) return kNone;
  op::Slice joined = *a->as<op::Slice>();
  op::Slice next = joined;
  next.starts[axis] += joined.shape[axis] * joined.steps[axis];
  next.shape[axis] = graph.shape(second)[axis];
  if (next != *b->as<op::Slice>()) return kNone;
  joined.shape[axis] += next.shape[axis];
  return graph.add(std::move(joined), a->inputs);
}

ValueId shorten_concat(Rewriter& graph, const Node& node, int64_t axis) {
  std::vector<ValueId> parts;
  for (const ValueId part : node.inputs) {
    if (graph[part].count() == 0) continue;
    const Node* inner = graph.made_by<op::Concat>(part);
    if (inner && inner->op == node.op && graph.used_once(part) && inner->inputs.size() < kMostParts) {
      parts.insert(parts.end(), inner->inputs.begin(), inner->inputs.end());
    } else if (const ValueId joined = parts.empty() ? kNone : join_slices(graph, parts.back(), part, axis);
               joined != kNone) {
      parts.back() = joined;
    } else {
      parts.push_back(part);
    }
  }
  if (parts.size() == 1) return parts[0];
  return parts == node.inputs ? kNone : graph.add(node.op, std::move(parts));
}

ValueId simplify_concat(Rewriter& graph, const Node& node) {
  if (graph[node.outputs[0]].count() == 0) return kNone;
  if (const auto* slice = node.as<op::Slice>()) return slice_of_concat(graph, node, *slice);
  if (const auto* concat = node.as<op::Concat>()) return shorten_concat(graph, node, concat->axis);
  return kNone;
}

}  // namespace

bool simplify_concats(Graph& graph, Choices& choices) {
  return choices.on(kSimplifyConcats) && Rewriter::sweep(graph, "piece", simplify_concat);
}

}  // namespace pn::passes
