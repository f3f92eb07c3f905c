#include "cpu/lower/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace pn::cpu {
namespace {

const Knob kConcatInPlace({.name = "cpu:concat_in_place",
                           .per_site = true,
                           .help = "Let the producers of a Concat write straight into its result."});

/// The axis along which elements are nearest, or -1 for a single element.
int64_t fastest_axis(const View& view) {
  if (view.shape.empty()) return -1;
  const int64_t axis = view.axis_order().back();
  return view.shape[axis].high() > 1 && view.strides[axis] != 0 ? axis : -1;
}

class LayoutPlanner {
 public:
  LayoutPlanner(const Graph& graph, const Uses& uses, Program& program)
      : graph_(graph), uses_(uses), program_(program), views_(graph.values.size()), free_(graph.values.size()) {
    layout_.orders.resize(graph.values.size());
    layout_.homes.resize(graph.values.size());
    for (size_t id = 0; id < views_.size(); ++id) views_[id] = View::dense(graph.values[id].shape);
  }

  void choose_orders(const std::vector<Epilogue>& epilogues) {
    std::vector<const Node*> leaders(graph_.nodes.size());
    for (size_t id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (epilogues[id].map != kNone) leaders[epilogues[id].map] = &node;
      const ValueId result = node.outputs[0];
      if (gives_nothing(graph_, node)) continue;
      if (const auto view = is_view(node.op) ? apply_view(node.op, views_[node.inputs[0]]) : std::nullopt) {
        views_[result] = *view;
        free_[result] = true;
        continue;
      }
      for (const ValueId output : node.outputs) {
        layout_.orders[output] =
            output == result ? order_for(leaders[id] ? *leaders[id] : node) : row_major_order(graph_[output].rank());
        views_[output] = View::in_order(graph_[output].shape, layout_.orders[output]);
      }
    }
  }

  void place_outputs() {
    for (const Terminal& output : graph_.outputs) {
      const Operand home = new_buffer(graph_[output.value], View::dense(graph_[output.value].shape));
      program_.outputs.push_back(home.buffer);
      place(output.value, home);
    }
  }

  /// Backwards, so that a Concat that feeds another has its place before its own parts get theirs.
  void place_concats(Decisions& decisions) {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      const auto* concat = node->as<op::Concat>();
      const ValueId result = node->outputs[0];
      if (!concat || graph_[result].count() == 0 || !decisions.on(kConcatInPlace, node->name)) continue;
      if (!layout_.homes[result]) layout_.homes[result] = new_buffer(graph_[result], views_[result]);
      const Operand whole = layout_.homes[result];
      Size first;
      for (size_t i = 0; i < node->inputs.size();) {
        const auto [part, pieces] = rejoined(*node, i, concat->axis);
        const Size& extent = graph_[part].shape[concat->axis];
        place(part, whole.with(part_of(whole.view, concat->axis, first, extent)));
        first += extent;
        i += pieces;
      }
    }
  }

  Layout take() { return std::move(layout_); }

 private:
  [[nodiscard]] Shape order_for(const Node& node) const {
    const Value& result = graph_[node.outputs[0]];
    if (node.as<op::Conv>() || node.as<op::ConvTranspose>() || node.as<op::Pool>()) {
      return channels_last_order(result.rank());
    }
    if (node.as<op::Attention>()) return {0, 2, 1, 3};  // The heads are nearly always joined next.
    if (node.as<op::Reshape>()) return order_of_copy(views_[node.inputs[0]], result.shape);
    if (node.as<op::Gather>() && graph_[node.inputs[1]].rank() == 1 && result.rank() > 2) {
      if (grows_into_output(node)) return row_major_order(result.rank());
      return order_like(views_[node.inputs[0]]);  // As in a Resize, whose pixels then move whole.
    }
    const bool follows_input = node.as<op::Map>() || node.as<op::Concat>() || node.as<op::Pad>() ||
                               node.as<op::Upsample>() || node.as<op::Softmax>() || node.as<op::Reduce>();
    const View* leader = nullptr;
    int64_t most = 0;
    for (size_t i = 0; follows_input && i < node.inputs.size(); ++i) {
      const Value& input = graph_[node.inputs[i]];
      if (node.as<op::Map>() && input.shape != result.shape) continue;
      const int64_t weight = input.constant ? 1 : 1 + distinct_elements(views_[node.inputs[i]]);
      if (weight > most) leader = &views_[node.inputs[i]];
      most = std::max(most, weight);
    }
    return leader ? order_like(*leader) : row_major_order(result.rank());
  }

  /// Whether it starts a Resize that much enlarges an image for the caller. That is turned row-major while it is small.
  [[nodiscard]] bool grows_into_output(const Node& gather) const {
    ValueId value = gather.outputs[0];
    for (int steps = 0; steps < 3 && !uses_.is_output(value) && !uses_.readers(value).empty(); ++steps) {
      const Node& reader = graph_.nodes[uses_.readers(value).front()];
      if (!reader.as<op::Map>() && !reader.as<op::Gather>()) return false;
      value = reader.outputs[0];
    }
    return uses_.is_output(value) && graph_[value].count().typical() >= 4 * graph_[gather.outputs[0]].count().typical();
  }

  static int64_t distinct_elements(const View& view) {
    Size count = 1;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape[axis];
    return count.typical();
  }

  /// Axes that have no place of their own in `view` keep the one that they have in the nearest usual order.
  static Shape order_like(const View& view) {
    const auto is_placed = [&](int64_t axis) { return view.shape[axis].high() > 1 && view.strides[axis] != 0; };
    Shape placed = view.axis_order();
    std::erase_if(placed, std::not_fn(is_placed));
    const size_t rank = view.shape.size();
    Shape order = rank > 2 && fastest_axis(view) == 1 ? channels_last_order(rank) : row_major_order(rank);
    auto next = placed.begin();
    for (int64_t& axis : order) {
      if (is_placed(axis)) axis = *next++;
    }
    return order;
  }

  /// A Reshape that must copy, such as a channel shuffle, stays channels-last if that keeps neighbours close.
  static Shape order_of_copy(const View& source, const Sizes& shape) {
    const int64_t axis = fastest_axis(source);
    if (shape.size() > 2 && axis >= 0) {
      const Shape order = channels_last_order(std::ssize(shape));
      const std::optional<View> target = reshaped(View::in_order(shape, order), source.shape);
      if (target && target->strides[axis].typical() < shape[1].typical()) return channels_last_order(std::ssize(shape));
    }
    return row_major_order(shape.size());
  }

  Operand new_buffer(const Value& value, View view) {
    program_.buffers.push_back({.bytes = value.count() * size_of(value.type)});
    return {static_cast<int32_t>(program_.buffers.size()) - 1, std::move(view), Format::of(value)};
  }

  /// The value that the Concat's inputs from `first` on were split from, and their number; else that input and 1.
  [[nodiscard]] std::pair<ValueId, size_t> rejoined(const Node& concat, size_t first, int64_t axis) const {
    ValueId whole = kNone;
    Size reached;
    for (size_t i = first; i < concat.inputs.size(); ++i) {
      const NodeId producer = uses_.producer(concat.inputs[i]);
      const op::Slice* slice = producer == kNone ? nullptr : graph_.nodes[producer].as<op::Slice>();
      if (!slice || graph_[concat.inputs[i]].count() == 0) break;
      if (i == first) whole = graph_.nodes[producer].inputs[0];
      const View all = View::dense(graph_[whole].shape);
      const std::optional<View> piece =
          whole == graph_.nodes[producer].inputs[0] ? apply_view(*slice, all) : std::nullopt;
      if (!piece || !same_elements(*piece, part_of(all, axis, reached, slice->shape[axis]))) break;
      reached += slice->shape[axis];
      if (reached == all.shape[axis]) return {whole, i - first + 1};
    }
    return {concat.inputs[first], 1};
  }

  /// Asks the step that computes `value`, perhaps through Reshapes and Transposes, to write it at `home`.
  void place(ValueId value, Operand home) {
    if (graph_[value].count() == 0 || Format::of(graph_[value]) != home.format) return;
    while (free_[value]) {
      const Node& node = graph_.nodes[uses_.producer(value)];
      value = node.inputs[0];
      std::optional<View> source;
      if (node.as<op::Reshape>()) source = reshaped(home.view, graph_[value].shape);
      if (const auto* transpose = node.as<op::Transpose>()) {
        Shape inverse(transpose->order.size());
        for (size_t axis = 0; axis < inverse.size(); ++axis) inverse[transpose->order[axis]] = axis;
        source = apply_view(op::Transpose{inverse}, home.view);
      }
      if (!source) return;
      home.view = *source;
    }
    if (uses_.producer(value) == kNone || layout_.homes[value]) return;
    const int64_t axis = fastest_axis(views_[value]);
    if (axis < 0 || home.stride(axis) == 1) layout_.homes[value] = std::move(home);
  }

  const Graph& graph_;
  const Uses& uses_;
  Program& program_;
  std::vector<View> views_;  // As if each value had a buffer to itself.
  std::vector<bool> free_;   // Whether it is a view that needs no copy.
  Layout layout_;
};

}  // namespace

Layout plan_layout(const Graph& graph, const Uses& uses, const std::vector<Epilogue>& epilogues, Decisions& decisions,
                   Program& program) {
  LayoutPlanner planner(graph, uses, program);
  planner.choose_orders(epilogues);
  planner.place_outputs();
  planner.place_concats(decisions);
  return planner.take();
}

Shape row_major_order(size_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool gives_nothing(const Graph& graph, const Node& node) {
  return std::ranges::all_of(node.outputs, [&](ValueId id) { return graph[id].count() == 0; });
}

bool same_elements(const View& a, const View& b) {
  if (a.shape != b.shape || a.offset != b.offset) return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis].high() > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

View part_of(View view, int64_t axis, const Size& first, const Size& count) {
  view.offset += first * view.strides[axis];
  view.shape[axis] = count;
  return view;
}

std::optional<View> reshaped(const View& view, const Sizes& shape) { return apply_view(op::Reshape{shape}, view); }

View broadcast_to(const View& view, const Sizes& shape) {
  return apply_view(op::Broadcast{shape}, view).value_or(view);
}

}  // namespace pn::cpu
