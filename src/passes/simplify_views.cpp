// Shortens runs of views, and turns whatever moves no data into a view or into nothing.
#include <algorithm>

#include "graph/view.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kSimplifyViews({.name = "simplify_views",
                           .help = "Shorten runs of reshapes, transposes and slices, and drop those that cancel."});

bool only_rearranges(const Node* node) { return node && (node->as<op::Reshape>() || node->as<op::Transpose>()); }

/// The order of one Transpose of a dense tensor that gives `view`, if there is one.
std::optional<Shape> as_transpose(const View& view, const Sizes& source) {
  if (view.shape.size() != source.size()) return std::nullopt;
  const Sizes strides = dense_strides(source);
  Shape order;
  Shape unused = identity_order(std::ssize(source));
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const auto match = std::ranges::find_if(unused, [&](int64_t from) {
      return source[from] == view.shape[axis] && (source[from] == 1 || strides[from] == view.strides[axis]);
    });
    if (match == unused.end()) return std::nullopt;
    order.push_back(*match);
    unused.erase(match);
  }
  return order;
}

/// Looks for the longest run of Reshapes and Transposes, ending in `last`, that one of them can do.
ValueId shorten_run(Rewriter& graph, const Node& last) {
  constexpr size_t kLongestRun = 6;
  std::vector<const Node*> run{&last};
  while (run.size() < kLongestRun && only_rearranges(graph.producer(run.back()->inputs[0]))) {
    run.push_back(graph.producer(run.back()->inputs[0]));
  }
  for (size_t length = run.size(); length > 0; --length) {
    const ValueId source = run[length - 1]->inputs[0];
    std::optional<View> view = View::dense(graph.shape(source));
    for (size_t i = length; i-- > 0 && view;) view = apply_view(run[i]->op, *view);
    if (!view) continue;
    if (view->is_dense()) {
      const bool is_shortest = length == 1 && last.as<op::Reshape>() && view->shape != graph.shape(source);
      return is_shortest ? kNone : graph.reshape(source, view->shape);
    }
    if (const auto order = as_transpose(*view, graph.shape(source)); order && length > 1) {
      return graph.add(op::Transpose{*order}, {source});
    }
  }
  return kNone;
}

ValueId simplify_slice(Rewriter& graph, const Node& node, op::Slice slice) {
  const auto forward = [&](int64_t axis) { return slice.steps[axis] == 1 || slice.shape[axis] == 1; };
  if (slice.shape == graph.shape(node.inputs[0]) && std::ranges::all_of(identity_order(slice.shape.size()), forward)) {
    return node.inputs[0];
  }
  const Node* inner = graph.made_by<op::Slice>(node.inputs[0]);
  if (!inner) return kNone;
  const op::Slice& first = *inner->as<op::Slice>();
  for (size_t axis = 0; axis < slice.shape.size(); ++axis) {
    slice.starts[axis] = first.starts[axis] + slice.starts[axis] * first.steps[axis];
    slice.steps[axis] = slice.shape[axis].high() > 1 ? slice.steps[axis] * first.steps[axis] : 1;
  }
  return graph.add(std::move(slice), inner->inputs);
}

/// The places that the indices name on an axis of `extent`, if they step evenly. They may lie outside it.
std::optional<op::Count> even_places(const Rewriter& graph, ValueId indices, const Size& extent) {
  if (const op::Count* count = graph.counted(indices)) return *count;
  if (!graph.constant(indices)) return std::nullopt;
  const std::vector<int64_t> written = graph.constant(indices)->integers();
  if (std::ranges::min(written) < -kMaxElements || std::ranges::max(written) > kMaxElements) return std::nullopt;
  const auto place = [&](size_t i) { return written[i] < 0 ? extent + written[i] : written[i]; };
  const op::Count count{place(0), written.size() > 1 ? place(1) - place(0) : 1, written.size()};
  for (size_t i = 2; i < written.size(); ++i) {
    if (place(i) - place(i - 1) != count.step) return std::nullopt;
  }
  return count;
}

ValueId gather_as_slice(Rewriter& graph, const Node& node, int64_t axis) {
  const Sizes& shape = graph.shape(node.inputs[0]);
  const std::optional<op::Count> places = even_places(graph, node.inputs[1], shape[axis]);
  if (!places || !places->step.is_number() || places->step == 0) return kNone;
  const int64_t step = places->step.number();
  const Size last = places->first + (places->count - 1) * step;
  if (!surely_at_most(0, step > 0 ? places->first : last) ||
      !surely_less(step > 0 ? last : places->first, shape[axis])) {
    return kNone;
  }
  op::Slice slice{Shape(shape.size(), 0), Shape(shape.size(), 1), shape};
  slice.starts[axis] = places->first;
  slice.steps[axis] = step;
  slice.shape[axis] = places->count;
  return graph.reshape(graph.add(std::move(slice), {node.inputs[0]}), graph.shape(node.outputs[0]));
}

ValueId simplify_view(Rewriter& graph, const Node& node) {
  if (node.inputs.empty()) return kNone;
  const ValueId input = node.inputs[0];
  const Sizes& shape = graph.shape(node.outputs[0]);
  if (element_count(shape) == 0) return kNone;
  if (only_rearranges(&node)) return shorten_run(graph, node);
  if (const auto* slice = node.as<op::Slice>()) return simplify_slice(graph, node, *slice);
  if (const auto* gather = node.as<op::Gather>()) return gather_as_slice(graph, node, gather->axis);
  if (const Node* inner = graph.made_by<op::Broadcast>(input); inner && node.as<op::Broadcast>()) {
    return graph.broadcast(inner->inputs[0], shape);
  }
  const bool may_be_idle =
      node.as<op::Broadcast>() || node.as<op::Pad>() || node.as<op::Upsample>() || node.as<op::Reduce>();
  return may_be_idle && graph[input].count() == element_count(shape) ? graph.reshape(input, shape) : kNone;
}

}  // namespace

bool simplify_views(Graph& graph, Choices& choices) {
  return choices.on(kSimplifyViews) && Rewriter::sweep(graph, "view", simplify_view);
}

}  // namespace pn::passes
