// Each primitive's shape rule, which also checks everything that a back end takes for granted.
#include "graph/ops.h"

#include <algorithm>

namespace pn {
namespace {

class ShapeRules {
 public:
  using Outputs = std::vector<TensorType>;

  ShapeRules(const Op& op, const std::vector<TensorType>& inputs) : op_(op), in_(inputs) {}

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
    Shape shape;
    for (const TensorType& input : in_) shape = broadcast_shapes(shape, input.shape);
    return {{map.expr.type(), shape}};
  }

  Outputs operator()(const op::Reshape& reshape) const {
    inputs(1);
    need(element_count(reshape.shape) == element_count(x()), "as many elements as " + shape_text(reshape.shape));
    return shaped(reshape.shape);
  }

  Outputs operator()(const op::Transpose& transpose) const {
    inputs(1);
    need(transpose.order.size() == x().size(), "a permutation of its axes");
    Shape shape;
    for (const int64_t axis : transpose.order) {
      shape.push_back(extent(axis));
      need(std::ranges::count(transpose.order, axis) == 1, "a permutation of its axes");
    }
    return shaped(shape);
  }

  Outputs operator()(const op::Slice& slice) const {
    inputs(1);
    for (const Shape* list : {&slice.starts, &slice.steps, &slice.shape}) per_axis(*list, x().size(), -kMaxElements);
    for (size_t axis = 0; axis < x().size() && element_count(slice.shape) > 0; ++axis) {
      const __int128 last = slice.starts[axis] + static_cast<__int128>(slice.shape[axis] - 1) * slice.steps[axis];
      need(slice.starts[axis] >= 0 && slice.starts[axis] < x()[axis] && last >= 0 && last < x()[axis],
           "a range inside its input");
    }
    return shaped(slice.shape);
  }

  Outputs operator()(const op::Broadcast& broadcast) const {
    inputs(1);
    need(broadcast_shapes(x(), broadcast.shape) == broadcast.shape, "to broadcast to " + shape_text(broadcast.shape));
    return shaped(broadcast.shape);
  }

  Outputs operator()(const op::Concat& concat) const {
    need(!in_.empty(), "an input");
    Shape shape = with_extent(concat.axis, 0);
    for (const TensorType& input : in_) {
      need(input.shape.size() == shape.size() && alike(input.type, in_[0].type) &&
               input.shape == with_extent(concat.axis, input.shape[concat.axis]),
           "inputs of one type that differ only on the joined axis");
      shape[concat.axis] += input.shape[concat.axis];
    }
    return shaped(shape);
  }

  Outputs operator()(const op::Pad& pad) const {
    inputs(1);
    per_axis(pad.before, x().size(), 0);
    per_axis(pad.after, x().size(), 0);
    Shape shape = x();
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += pad.before[axis] + pad.after[axis];
    return shaped(shape);
  }

  Outputs operator()(const op::Upsample& upsample) const {
    inputs(1);
    per_axis(upsample.factors, x().size(), 1);
    Shape shape = x();
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = element_count({x()[axis], upsample.factors[axis]});
    return shaped(shape);
  }

  Outputs operator()(const op::Gather& gather) const {
    inputs(2);
    indices_for(gather.axis);
    Shape shape = x();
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
    need(in_[2].shape == in_[1].shape && alike(in_[2].type, in_[0].type), "one update of its type for each index");
    need(scatter.combine <= op::Combine::Replace && scatter.combine != op::Combine::Mean, "another reduction");
    return shaped(x());
  }

  Outputs operator()(const op::Reduce& reduce) const {
    inputs(1);
    need(std::ranges::adjacent_find(reduce.axes, std::greater_equal()) == reduce.axes.end(), "ascending axes");
    need(reduce.combine < op::Combine::Replace, "another reduction");
    Shape shape = x();
    for (const int64_t axis : reduce.axes) shape[checked(axis)] = 1;
    return shaped(shape);
  }

  Outputs operator()(const op::ArgExtreme& extreme) const {
    inputs(1);
    need(extent(extreme.axis) > 0, "an axis that is not empty");
    return {{DType::I64, with_extent(extreme.axis, 1)}};
  }

  Outputs operator()(const op::Accumulate& accumulate) const { return along(accumulate.axis); }
  Outputs operator()(const op::Softmax& softmax) const { return along(softmax.axis); }
  Outputs operator()(const op::Normalize& normalize) const { return along(normalize.first_axis); }

  Outputs operator()(const op::TopK& top) const {
    inputs(1);
    need(top.k >= 0 && top.k <= extent(top.axis), fmt::format("at least k = {} elements on its axis", top.k));
    const Shape shape = with_extent(top.axis, top.k);
    return {{in_[0].type, shape}, {DType::I64, shape}};
  }

  Outputs operator()(const op::MatMul& /*product*/) const {
    inputs(2);
    const Shape& b = in_[1].shape;
    need(x().size() >= 2 && b.size() >= 2 && x().back() == b[b.size() - 2], "matrices whose inner dimensions agree");
    need(alike(in_[0].type, in_[1].type), "operands of one type");
    Shape shape = broadcast_shapes({x().begin(), x().end() - 2}, {b.begin(), b.end() - 2});
    shape.insert(shape.end(), {x()[x().size() - 2], b.back()});
    return shaped(shape);
  }

  Outputs operator()(const op::Conv& conv) const {
    const Shape& weights = filter(conv.groups);
    need(x()[1] == element_count({weights[1], conv.groups}) && in_[2].shape == Shape{weights[0]},
         "weights and a bias that match its channels");
    return shaped(slide(conv.window, {weights.begin() + 2, weights.end()}, weights[0]));
  }

  Outputs operator()(const op::ConvTranspose& conv) const {
    const Shape& weights = filter(conv.groups);
    Shape shape{x()[0], element_count({weights[1], conv.groups})};
    need(x()[1] == weights[0] && in_[2].shape == Shape{shape[1]}, "weights and a bias that match its channels");
    check_window(conv.window, {weights.begin() + 2, weights.end()}, -kMaxElements);
    for (size_t i = 0; i + 2 < x().size(); ++i) {
      need(x()[i + 2] > 0, "an input that is not empty");
      shape.push_back(element_count({x()[i + 2] - 1, conv.window.strides[i]}) +
                      element_count({weights[i + 2] - 1, conv.window.dilations[i]}) + 1 - conv.window.pad_before[i] -
                      conv.window.pad_after[i]);
    }
    return shaped(shape);
  }

  Outputs operator()(const op::Pool& pool) const {
    inputs(1);
    need(pool.combine <= op::Combine::Mean || pool.combine == op::Combine::Max, "another reduction");
    const Shape shape = slide(pool.window, pool.kernel, extent(1));
    // Unlike a filter, a window costs the model no bytes, but every tap in the padding costs time.
    need(element_count(pool.kernel) <= (1 << 16) + 64 * element_count({x().begin() + 2, x().end()}),
         "a window of at most 65,536 elements, plus 64 times the area that it slides over");
    return shaped(shape);
  }

  Outputs operator()(const op::Attention& /*attention*/) const {
    need(in_.size() == 3 || in_.size() == 4, "3 or 4 inputs");
    const Shape& keys = in_[1].shape;
    const Shape& values = in_[2].shape;
    need(x().size() == 4 && keys.size() == 4 && values.size() == 4 && keys == with_extent(2, keys[2]) &&
             std::equal(keys.begin(), keys.end() - 1, values.begin()),
         "queries, keys and values of rank 4 that agree");
    const Shape scores = with_extent(3, keys[2]);
    need(in_.size() == 3 || broadcast_shapes(scores, in_[3].shape) == scores, "a mask that fits its scores");
    return shaped(with_extent(3, values[3]));
  }

  Outputs operator()(const op::Suppress& /*suppress*/) const {
    inputs(2);
    need(x().size() == 3 && x()[2] == 4 && in_[1].shape == Shape{x()[0], x()[1]}, "a class for each box");
    return {{DType::Bool, in_[1].shape}};
  }

 private:
  /// Any float may be stored in another float type.
  static bool alike(DType a, DType b) { return a == b || (is_float(a) && is_float(b)); }

  void need(bool holds, std::string_view what) const {
    if (holds) return;
    std::string given;
    for (const TensorType& input : in_) {
      given += fmt::format("{}{} {}", given.empty() ? "" : ", ", name_of(input.type), shape_text(input.shape));
    }
    fail("{} needs {}, but its inputs are: {}.", name_of(op_), what, given);
  }
  void inputs(size_t count) const { need(in_.size() == count, "another number of inputs"); }
  void per_axis(const Shape& list, size_t rank, int64_t lowest) const {
    const auto in_range = [&](int64_t value) { return value >= lowest && value <= kMaxElements; };
    need(list.size() == rank && std::ranges::all_of(list, in_range), "one attribute value in range for each axis");
  }
  [[nodiscard]] const Shape& x() const { return in_[0].shape; }
  [[nodiscard]] int64_t checked(int64_t axis) const {
    if (axis < 0 || axis >= std::ssize(x())) need(false, fmt::format("an axis {}", axis));
    return axis;
  }
  [[nodiscard]] int64_t extent(int64_t axis) const { return x()[checked(axis)]; }
  [[nodiscard]] Shape with_extent(int64_t axis, int64_t size) const {
    Shape shape = x();
    shape[checked(axis)] = size;
    return shape;
  }
  [[nodiscard]] Outputs shaped(Shape shape) const { return {{in_[0].type, std::move(shape)}}; }
  [[nodiscard]] Outputs along(int64_t axis) const {
    inputs(1);
    return shaped(with_extent(axis, extent(axis)));
  }
  void indices_for(int64_t axis) const {
    need(in_[1].type == DType::I32 || in_[1].type == DType::I64, "int32 or int64 indices");
    need(extent(axis) > 0 || element_count(in_[1].shape) == 0, "something to index");
  }
  void element_indices_for(int64_t axis) const {
    indices_for(axis);
    need(in_[1].shape.size() == x().size(), "indices of its data's rank");
    for (int64_t other = 0; other < std::ssize(x()); ++other) {
      need(other == axis || in_[1].shape[other] <= x()[other], "indices no larger than its data");
    }
  }
  [[nodiscard]] const Shape& filter(int64_t groups) const {
    inputs(3);
    const Shape& weights = in_[1].shape;
    need(x().size() >= 3 && weights.size() == x().size(), "weights of its input's rank, 3 to 5");
    need(groups > 0 && weights[0] % groups == 0, "a group count that divides its channels");
    need(alike(in_[0].type, in_[1].type) && alike(in_[0].type, in_[2].type), "operands of one type");
    return weights;
  }
  void check_window(const op::Window& window, const Shape& kernel, int64_t lowest_pad) const {
    need(x().size() >= 3 && x().size() <= 5, "1 to 3 spatial axes");
    for (const Shape* list : {&kernel, &window.strides, &window.dilations}) per_axis(*list, x().size() - 2, 1);
    for (const Shape* list : {&window.pad_before, &window.pad_after}) per_axis(*list, x().size() - 2, lowest_pad);
  }
  [[nodiscard]] Shape slide(const op::Window& window, const Shape& kernel, int64_t channels) const {
    check_window(window, kernel, 0);
    Shape shape{x()[0], channels};
    for (size_t i = 0; i < kernel.size(); ++i) {
      const int64_t room = x()[i + 2] + window.pad_before[i] + window.pad_after[i] -
                           element_count({kernel[i] - 1, window.dilations[i]}) - 1;
      need(room >= 0, "an input at least as large as its window");
      shape.push_back(room / window.strides[i] + 1);
    }
    return shape;
  }

  const Op& op_;
  const std::vector<TensorType>& in_;
};

}  // namespace

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& primitive) { return primitive.kName; }, op);
}

bool is_view(const Op& op) {
  return std::holds_alternative<op::Reshape>(op) || std::holds_alternative<op::Transpose>(op) ||
         std::holds_alternative<op::Slice>(op) || std::holds_alternative<op::Broadcast>(op);
}

std::vector<TensorType> infer_outputs(const Op& op, const std::vector<TensorType>& inputs) {
  std::vector<TensorType> outputs = std::visit(ShapeRules(op, inputs), op);
  for (const TensorType& output : outputs) element_count(output.shape);  // Refuses what is too large.
  return outputs;
}

}  // namespace pn
