// Each primitive's shape rule, which also checks everything that a back end takes for granted.
#include <algorithm>

#include "graph/graph.h"

namespace pn {
namespace {

class ShapeRules {
 public:
  using Outputs = std::vector<TensorType>;

  ShapeRules(const Op& op, const std::vector<TensorType>& inputs, std::vector<Condition>* conditions)
      : op_(op), in_(inputs), conditions_(conditions) {}

  Outputs operator()(const op::Map& map) const {
    need(!in_.empty() && !map.expr.code.empty(), "an input and an expression");
    for (size_t position = 0; position < map.expr.code.size(); ++position) {
      const Instruction& step = map.expr.code[position];
      need(!name_of(step.function).empty() && size_of(step.type) > 0, "known functions");
      if (step.function == Fn::Input) {
        need(step.integer >= 0 && step.integer < std::ssize(in_), "an input for each that it reads");
        need(alike(step.type, in_[step.integer].type), "inputs of the types that it reads");
      }
      for (int i = 0; i < arity_of(step.function); ++i) need(size_t(step.operands[i]) < position, "earlier operands");
      const auto operand = [&](int i) { return map.expr.code[step.operands[i]].type; };
      if (arity_of(step.function) == 2) need(alike(operand(0), operand(1)), "operands of one type");
      if (step.function == Fn::Select) {
        need(operand(0) == DType::Bool && alike(operand(1), operand(2)), "a bool condition and choices of one type");
      }
    }
    Sizes shape;
    for (const TensorType& input : in_) shape = broadcast(shape, input.shape);
    return {{map.expr.type(), shape}};
  }

  Outputs operator()(const op::Reshape& reshape) const {
    inputs(1);
    for (const Size& extent : reshape.shape) need_at_most(0, extent, "no negative dimension");
    if (const Size count = reshape.shape.count(); count != x().count()) {
      need_equal(count, x().count(), "as many elements as " + reshape.shape.text());
    }
    return shaped(reshape.shape);
  }

  Outputs operator()(const op::Transpose& transpose) const {
    inputs(1);
    need(transpose.order.size() == x().size(), "a permutation of its axes");
    Sizes shape;
    for (const int64_t axis : transpose.order) {
      shape.push_back(extent(axis));
      need(std::ranges::count(transpose.order, axis) == 1, "a permutation of its axes");
    }
    return shaped(shape);
  }

  Outputs operator()(const op::Slice& slice) const {
    inputs(1);
    per_axis(slice.steps, x().size(), -kMaxElements);
    per_axis(slice.starts, x().size(), -kMaxElements);
    per_axis(slice.shape, x().size(), 0);
    for (size_t axis = 0; axis < x().size() && slice.shape.count() != 0; ++axis) {
      const Size& first = slice.starts[axis];
      const Size last = first + (slice.shape[axis] - 1) * slice.steps[axis];
      const bool backwards = slice.steps[axis] < 0;
      // A range that turns out empty may lie anywhere.
      const Size present = least(slice.shape[axis], 1);
      for (const Size& room : {backwards ? last : first, x()[axis] - 1 - (backwards ? first : last)}) {
        if (!surely_at_most(0, room)) need_at_most(0, room * present, "a range inside its input");
      }
    }
    return shaped(slice.shape);
  }

  Outputs operator()(const op::Broadcast& wanted) const {
    inputs(1);
    for (const Size& extent : wanted.shape) need_at_most(0, extent, "no negative dimension");
    need_to_broadcast(x(), wanted.shape, "to broadcast to " + wanted.shape.text());
    return shaped(wanted.shape);
  }

  Outputs operator()(const op::Concat& concat) const {
    need(!in_.empty(), "an input");
    constexpr std::string_view kWhat = "inputs of one type that differ only on the joined axis";
    Sizes shape = with_extent(concat.axis, 0);
    for (const TensorType& input : in_) {
      need(input.shape.size() == shape.size() && alike(input.type, in_[0].type), kWhat);
      need_same(input.shape, with_extent(concat.axis, input.shape[concat.axis]), kWhat);
      shape[concat.axis] += input.shape[concat.axis];
    }
    return shaped(shape);
  }

  Outputs operator()(const op::Pad& pad) const {
    inputs(1);
    per_axis(pad.before, x().size(), 0);
    per_axis(pad.after, x().size(), 0);
    Sizes shape = x();
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += pad.before[axis] + pad.after[axis];
    return shaped(shape);
  }

  Outputs operator()(const op::Upsample& upsample) const {
    inputs(1);
    per_axis(upsample.factors, x().size(), 1);
    Sizes shape = x();
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= upsample.factors[axis];
    return shaped(shape);
  }

  Outputs operator()(const op::Gather& gather) const {
    inputs(2);
    indices_for(gather.axis);
    Sizes shape = x();
    shape.insert(shape.erase(shape.begin() + gather.axis), in_[1].shape.begin(), in_[1].shape.end());
    return shaped(shape);
  }

  Outputs operator()(const op::GatherElements& gather) const {
    inputs(2);
    element_indices_for(gather.axis);
    return shaped(in_[1].shape);
  }

  Outputs operator()(const op::Scatter& scatter) const {
    inputs(3);
    element_indices_for(scatter.axis);
    need(alike(in_[2].type, in_[0].type), "one update of its type for each index");
    need_same(in_[2].shape, in_[1].shape, "one update of its type for each index");
    need(scatter.combine <= op::Combine::Replace && scatter.combine != op::Combine::Mean, "another reduction");
    return shaped(x());
  }

  Outputs operator()(const op::Reduce& reduce) const {
    inputs(1);
    need(std::ranges::adjacent_find(reduce.axes, std::greater_equal()) == reduce.axes.end(), "ascending axes");
    need(reduce.combine < op::Combine::Replace, "another reduction");
    Sizes shape = x();
    for (const int64_t axis : reduce.axes) shape[checked(axis)] = 1;
    return shaped(shape);
  }

  Outputs operator()(const op::ArgExtreme& extreme) const {
    inputs(1);
    need_at_most(1, extent(extreme.axis), "an axis that is not empty");
    return {{DType::I64, with_extent(extreme.axis, 1)}};
  }

  Outputs operator()(const op::Accumulate& accumulate) const { return along(accumulate.axis); }
  Outputs operator()(const op::Softmax& softmax) const { return along(softmax.axis); }
  Outputs operator()(const op::Normalize& normalize) const { return along(normalize.first_axis); }

  Outputs operator()(const op::TopK& top) const {
    inputs(1);
    const std::string what = fmt::format("at least k = {} elements on its axis", top.k);
    need_at_most(0, top.k, what);
    need_at_most(top.k, extent(top.axis), what);
    const Sizes shape = with_extent(top.axis, top.k);
    return {{in_[0].type, shape}, {DType::I64, shape}};
  }

  Outputs operator()(const op::MatMul& /*product*/) const {
    inputs(2);
    const Sizes& b = in_[1].shape;
    need(x().size() >= 2 && b.size() >= 2, "matrices whose inner dimensions agree");
    need_equal(x().back(), b[b.size() - 2], "matrices whose inner dimensions agree");
    need(alike(in_[0].type, in_[1].type), "operands of one type");
    Sizes shape = broadcast(Sizes(x().begin(), x().end() - 2), Sizes(b.begin(), b.end() - 2));
    shape.insert(shape.end(), {x()[x().size() - 2], b.back()});
    return shaped(shape);
  }

  Outputs operator()(const op::PackedMatMul& product) const {
    inputs(in_.size() == 4 ? 4 : 3);
    need((product.bits == 4 || product.bits == 8) && product.block > 0 && product.block <= kMaxElements &&
             (product.block == 16 || product.block % 32 == 0),
         "4 or 8 bits, in blocks of 16 or a multiple of 32");
    need(x().size() >= 2 && x().back().is_number() && x().back() != 0 && x().back().is_multiple_of(32),
         "a fixed depth that is a multiple of 32");
    const Sizes& scales = in_[1].shape;
    need(is_float(in_[1].type) && in_[1].type != DType::F64 && alike(in_[0].type, in_[1].type), "float scales");
    need(scales.size() == 2 && scales.are_numbers() && scales[1] == ceil_div(x().back(), product.block),
         "a scale for each block");
    need(in_[2].type == DType::U8 && in_[2].shape == Sizes{scales[0], scales[1] * (product.block * product.bits / 8)},
         "whole blocks of codes");
    need(in_.size() == 3 || (in_[3].type == DType::U8 && in_[3].shape == scales), "a zero for each block");
    return shaped(with_extent(std::ssize(x()) - 1, scales[0]));
  }

  Outputs operator()(const op::Append& append) const {
    inputs(in_.size() == 3 ? 3 : 2);
    const Sizes& updates = in_[1].shape;
    need(alike(in_[0].type, in_[1].type) && updates.size() == x().size(), "updates like its cache");
    need_same(with_extent(append.axis, updates[checked(append.axis)]), updates, "updates like its cache");
    need_at_most(0, append.kept, "no negative length");
    need_at_most(append.kept, x()[append.axis], "a cache that holds what it keeps");
    need_at_most(append.kept, append.length, "a length that holds what it keeps");
    need_at_most((in_.size() == 3 ? 0 : append.kept) + updates[append.axis], append.length, "room for its updates");
    if (append.in_place) need_at_most(append.length, x()[append.axis], "room for its result");
    if (in_.size() == 3) {
      need(append.axis > 0 && in_[2].type == DType::I64, "int64 starts, along another axis");
      need_same(in_[2].shape, Sizes(1, x()[0]), "a start for each entry of its batch");
    }
    return shaped(with_extent(append.axis, append.length));
  }

  Outputs operator()(const op::Conv& conv) const {
    const Shape weights = filter(conv.groups);
    need_channels(element_count({weights[1], conv.groups}), weights[0]);
    return shaped(slide(conv.window, {weights.begin() + 2, weights.end()}, weights[0]));
  }

  Outputs operator()(const op::ConvTranspose& conv) const {
    const Shape weights = filter(conv.groups);
    Sizes shape{x()[0], element_count({weights[1], conv.groups})};
    need_channels(weights[0], shape[1]);
    check_window(conv.window, {weights.begin() + 2, weights.end()}, -kMaxElements);
    for (size_t i = 0; i + 2 < x().size(); ++i) {
      need_at_most(1, x()[i + 2], "an input that is not empty");
      shape.push_back((x()[i + 2] - 1) * conv.window.strides[i] +
                      (element_count({weights[i + 2] - 1, conv.window.dilations[i]}) + 1 - conv.window.pad_before[i] -
                       conv.window.pad_after[i]));
      need_at_most(0, shape.back(), "pads that leave something");
    }
    return shaped(shape);
  }

  Outputs operator()(const op::Pool& pool) const {
    inputs(1);
    need(pool.combine <= op::Combine::Mean || pool.combine == op::Combine::Max, "another reduction");
    const Sizes shape = slide(pool.window, pool.kernel, extent(1));
    // Unlike a filter, a window costs the model no bytes, but every tap in the padding costs time.
    const int64_t area = std::min(Sizes(x().begin() + 2, x().end()).count().high(), kMaxElements);
    need(element_count(pool.kernel) <= (1 << 16) + 64 * area,
         "a window of at most 65,536 elements, plus 64 times the area that it slides over");
    return shaped(shape);
  }

  Outputs operator()(const op::Attention& /*attention*/) const {
    need(in_.size() == 3 || in_.size() == 4, "3 or 4 inputs");
    constexpr std::string_view kWhat = "queries, keys and values of rank 4 that agree";
    const Sizes& keys = in_[1].shape;
    const Sizes& values = in_[2].shape;
    need(x().size() == 4 && keys.size() == 4 && values.size() == 4, kWhat);
    need_same(keys, with_extent(2, keys[2]), kWhat);
    need_same(values, {keys[0], keys[1], keys[2], values[3]}, kWhat);
    if (in_.size() == 4) need_to_broadcast(in_[3].shape, with_extent(3, keys[2]), "a mask that fits its scores");
    return shaped(with_extent(3, values[3]));
  }

  Outputs operator()(const op::Suppress& /*suppress*/) const {
    inputs(2);
    need(x().size() == 3 && x()[2] == 4, "a class for each box");
    need_same(in_[1].shape, {x()[0], x()[1]}, "a class for each box");
    return {{DType::Bool, in_[1].shape}};
  }

  Outputs operator()(const op::Count& count) const {
    inputs(0);
    need_at_most(0, count.count, "a length that is not negative");
    return {{DType::I64, Sizes(1, count.count)}};
  }

  Outputs operator()(const op::Measure& /*measure*/) const {
    inputs(1);
    need(in_[0].type == DType::I64 && x().empty(), "an int64 scalar");
    return shaped({});
  }

  Outputs operator()(const op::Positions& /*positions*/) const {
    inputs(1);
    need(in_[0].type == DType::Bool && x().size() == 1, "a list of truth values");
    return {{DType::I64, x()}, {DType::I64, {}}};
  }

  Outputs operator()(const op::PickBoxes& pick) const {
    inputs(4);
    const Sizes& scores = in_[1].shape;
    need(std::ranges::all_of(in_, is_float, &TensorType::type), "floats");
    need(scores.size() == 3 && in_[2].shape.empty() && in_[3].shape.empty(), "scores of rank 3, and scalar thresholds");
    need_same(x(), {scores[0], scores[2], 4}, "four coordinates for each scored box");
    need_at_most(0, pick.limit, "a limit that is not negative");
    return {{DType::I64, {scores[0], scores[1], pick.limit}}};
  }

  Outputs operator()(const op::Recurrent& layer) const {
    need((in_.size() == 4 || in_.size() == 5) && layer.cell <= op::Recurrent::Cell::Lstm, "4 or 5 inputs");
    constexpr std::string_view kWhat = "inputs, weights, a bias and states that agree";
    const Sizes& weights = in_[1].shape;
    need(x().size() == 4 && weights.size() == 3 && weights.are_numbers() && (weights[0] == 1 || weights[0] == 2),
         kWhat);
    need(std::ranges::all_of(in_.begin(), in_.begin() + 4, is_float, &TensorType::type), "floats");
    const Size& cells = weights[2];
    const Sizes states{layer.states(), weights[0], x()[1], cells};
    need_same(x(), {x()[0], x()[1], weights[0], cells * layer.gates()}, kWhat);
    need(weights[1] == cells * layer.gates() && in_[2].shape == Sizes{weights[0], weights[1]}, kWhat);
    need_same(in_[3].shape, states, kWhat);
    if (in_.size() == 5) {
      need(in_[4].type == DType::I32, "int32 lengths");
      need_same(in_[4].shape, Sizes(1, x()[1]), "a length for each sequence");
    }
    return {{in_[0].type, {x()[0], x()[1], weights[0], cells}}, {in_[0].type, states}};
  }

  Outputs operator()(const op::If& branch) const {
    need(!in_.empty() && in_[0].type == DType::Bool && x().empty(), "a bool scalar");
    for (const op::Region* region : {&branch.then, &branch.otherwise}) {
      need(region->graph->inputs.size() + 1 == in_.size() && region->graph->outputs.size() == branch.shapes.size(),
           "branches that take its operands and give its outputs");
    }
    return results_of(*branch.then.graph, 0, branch.shapes);
  }

  Outputs operator()(const op::Loop& loop) const {
    need(std::ssize(in_) >= loop.carried + 2 && in_[0].type == DType::I64 && in_[1].type == DType::Bool,
         "a trip count and a condition");
    need(loop.body.graph->inputs.size() == in_.size() && loop.body.graph->outputs.size() == loop.shapes.size() + 1,
         "a body that takes its operands and gives its outputs");
    return results_of(*loop.body.graph, 1, loop.shapes);
  }

 private:
  /// Any float may be stored in another float type.
  static bool alike(DType a, DType b) { return a == b || (is_float(a) && is_float(b)); }

  static Outputs results_of(const Graph& region, size_t first, const std::vector<Sizes>& shapes) {
    Outputs outputs;
    for (const Sizes& shape : shapes) outputs.push_back({region[region.outputs[first++].value].logical_type(), shape});
    return outputs;
  }

  void need(bool holds, std::string_view what) const {
    if (holds) return;
    std::string given;
    for (const TensorType& input : in_) {
      given += fmt::format("{}{} {}", given.empty() ? "" : ", ", name_of(input.type), input.shape.text());
    }
    fail("{} needs {}, but its inputs are: {}.", name_of(op_), what, given);
  }
  /// False if it cannot hold.
  [[nodiscard]] bool assume(Condition condition, std::string_view what) const {
    if (conditions_ == nullptr || (condition.left.is_number() && condition.right.is_number())) {
      return condition.holds_typically();
    }
    if (condition.always_holds()) return true;
    if (condition.never_holds()) return false;
    condition.reason = fmt::format("{} needs {}", name_of(op_), what);
    conditions_->push_back(std::move(condition));
    return true;
  }
  void need_equal(const Size& a, const Size& b, std::string_view what) const {
    need(a == b || assume({a, Condition::Relation::Equal, b}, what), what);
  }
  void need_at_most(const Size& a, const Size& b, std::string_view what) const {
    need(a.high() <= b.low() || assume({a, Condition::Relation::AtMost, b}, what), what);
  }
  void need_same(const Sizes& a, const Sizes& b, std::string_view what) const {
    need(a.size() == b.size(), what);
    for (size_t axis = 0; axis < a.size(); ++axis) need_equal(a[axis], b[axis], what);
  }
  void need_to_broadcast(const Sizes& from, const Sizes& to, std::string_view what) const {
    need(from.size() <= to.size(), what);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] != 1) need_equal(from[axis], to[to.size() - from.size() + axis], what);
    }
  }
  [[nodiscard]] Sizes broadcast(const Sizes& a, const Sizes& b) const {
    Sizes result = broadcast_sizes(a, b);
    for (const Sizes* shape : {&a, &b}) {
      for (size_t axis = 0; axis < shape->size(); ++axis) {
        const Size& own = (*shape)[axis];
        const Size& whole = result[result.size() - shape->size() + axis];
        if (own == 1 || own == whole || assume({own, Condition::Relation::Equal, whole}, "operands of one size"))
          continue;
        fail("The shapes {} and {} do not broadcast.", (a.size() < b.size() ? b : a).text(),
             (a.size() < b.size() ? a : b).text());
      }
    }
    return result;
  }
  void inputs(size_t count) const { need(in_.size() == count, "another number of inputs"); }
  void per_axis(const Sizes& list, size_t rank, int64_t lowest) const {
    constexpr std::string_view kWhat = "one attribute value in range for each axis";
    need(list.size() == rank, kWhat);
    for (const Size& value : list) {
      need(value.low() <= kMaxElements, kWhat);
      if (value.is_number() || lowest >= 0) need_at_most(lowest, value, kWhat);
    }
  }
  [[nodiscard]] const Sizes& x() const { return in_[0].shape; }
  [[nodiscard]] int64_t checked(int64_t axis) const {
    if (axis < 0 || axis >= std::ssize(x())) need(false, fmt::format("an axis {}", axis));
    return axis;
  }
  [[nodiscard]] const Size& extent(int64_t axis) const { return x()[checked(axis)]; }
  [[nodiscard]] Sizes with_extent(int64_t axis, const Size& size) const {
    Sizes shape = x();
    shape[checked(axis)] = size;
    return shape;
  }
  [[nodiscard]] Outputs shaped(Sizes shape) const { return {{in_[0].type, std::move(shape)}}; }
  [[nodiscard]] Outputs along(int64_t axis) const {
    inputs(1);
    return shaped(with_extent(axis, extent(axis)));
  }
  void indices_for(int64_t axis) const {
    need(in_[1].type == DType::I32 || in_[1].type == DType::I64, "int32 or int64 indices");
    // Where open sizes leave nothing to index, every index is out of range at run time.
    need(extent(axis) != 0 || in_[1].shape.count().low() <= 0, "something to index");
  }
  void element_indices_for(int64_t axis) const {
    indices_for(axis);
    need(in_[1].shape.size() == x().size(), "indices of its data's rank");
    for (int64_t other = 0; other < std::ssize(x()); ++other) {
      if (other != axis) need_at_most(in_[1].shape[other], x()[other], "indices no larger than its data");
    }
  }
  [[nodiscard]] Shape filter(int64_t groups) const {
    inputs(3);
    need(in_[1].shape.are_numbers(), "weights of a fixed shape");
    Shape weights = in_[1].shape.numbers();
    need(x().size() >= 3 && weights.size() == x().size(), "weights of its input's rank, 3 to 5");
    need(groups > 0 && weights[0] % groups == 0, "a group count that divides its channels");
    need(alike(in_[0].type, in_[1].type) && alike(in_[0].type, in_[2].type), "operands of one type");
    return weights;
  }
  void need_channels(const Size& of_input, const Size& of_bias) const {
    need_equal(x()[1], of_input, "weights and a bias that match its channels");
    need_same(in_[2].shape, Sizes(1, of_bias), "weights and a bias that match its channels");
  }
  void check_window(const op::Window& window, const Shape& kernel, int64_t lowest_pad) const {
    need(x().size() >= 3 && x().size() <= 5, "1 to 3 spatial axes");
    for (const Shape* list : {&kernel, &window.strides, &window.dilations}) per_axis(*list, x().size() - 2, 1);
    for (const Shape* list : {&window.pad_before, &window.pad_after}) per_axis(*list, x().size() - 2, lowest_pad);
  }
  [[nodiscard]] Sizes slide(const op::Window& window, const Shape& kernel, const Size& channels) const {
    check_window(window, kernel, 0);
    Sizes shape{x()[0], channels};
    for (size_t i = 0; i < kernel.size(); ++i) {
      const Size room = x()[i + 2] + (window.pad_before[i] + window.pad_after[i] -
                                      element_count({kernel[i] - 1, window.dilations[i]}) - 1);
      need_at_most(0, room, "an input at least as large as its window");
      shape.push_back(room / window.strides[i] + 1);
    }
    return shape;
  }

  const Op& op_;
  const std::vector<TensorType>& in_;
  std::vector<Condition>* conditions_;
};

}  // namespace

std::vector<TensorType> infer_outputs(const Op& op, const std::vector<TensorType>& inputs,
                                      std::vector<Condition>* conditions) {
  std::vector<TensorType> outputs = std::visit(ShapeRules(op, inputs, conditions), op);
  for (const TensorType& output : outputs) (void)output.shape.count();  // Refuses what is too large.
  return outputs;
}

}  // namespace pn
