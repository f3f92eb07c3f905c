// States a small graph with seeded weights:
//
//   Net net;
//   net.output(net.silu(net.conv(net.input({1, 8, 9, 7}), {.channels = 16, .kernel = 3})));
#pragma once

#include <set>

#include "support/tensors.h"

namespace pn::test {

struct ConvShape {
  int64_t channels = 1;
  int64_t kernel = 1;  // Padded by half its reach on each side, unless `pad` says otherwise.
  int64_t stride = 1;
  int64_t groups = 1;
  int64_t dilation = 1;
  int64_t pad = -1;
};

/// Composite functions are spelled out in primitives, as an exporter writes them.
class Net : public Graph {
 public:
  explicit Net(uint64_t seed = 1) : seed_(seed << 20) {}

  /// A new symbol. Its typical value is midway, unless one is given.
  Size open(int64_t low, int64_t high, int64_t typical = -1) {
    return Size(Symbol{(*symbols_)++, low, high, typical < 0 ? (low + high + 1) / 2 : typical});
  }
  /// An empty graph for a region of this one.
  Net inner() {
    Net region(++seed_);
    region.symbols_ = symbols_;
    return region;
  }
  ValueId input(Sizes shape, DType type = DType::F32) {
    return add_input("input" + std::to_string(inputs.size()), type, std::move(shape));
  }
  void output(ValueId value) { add_output("output" + std::to_string(outputs.size()), value); }
  ValueId weights(const Shape& shape, double low = -1, double high = 1, DType type = DType::F32) {
    return add_constant(random_tensor(shape, ++seed_, low, high, type));
  }
  ValueId scalar(double value, DType type = DType::F32) { return add_constant(Tensor::filled(type, {}, value)); }
  [[nodiscard]] const Sizes& sizes(ValueId value) const { return values[value].shape; }
  /// Throws Error if it is open.
  [[nodiscard]] const Shape& shape(ValueId value) const { return *shapes_.insert(sizes(value).numbers()).first; }
  /// FP32 [count], holding 0, 1, 2 and so on.
  ValueId count_to(const Size& count) { return cast(add(op::Count{0, 1, count}, {}), DType::F32); }

  ValueId plus(ValueId a, ValueId b) { return apply(Fn::Add, {a, b}); }
  ValueId minus(ValueId a, ValueId b) { return apply(Fn::Sub, {a, b}); }
  ValueId times(ValueId a, ValueId b) { return apply(Fn::Mul, {a, b}); }
  ValueId over(ValueId a, ValueId b) { return apply(Fn::Div, {a, b}); }
  ValueId relu(ValueId x) { return apply(Fn::Relu, {x}); }
  ValueId sigmoid(ValueId x) { return apply(Fn::Sigmoid, {x}); }
  ValueId silu(ValueId x) { return times(x, sigmoid(x)); }
  ValueId gelu(ValueId x) {
    const ValueId erf = apply(Fn::Erf, {over(x, scalar(std::sqrt(2.0)))});
    return times(times(x, plus(erf, scalar(1))), scalar(0.5));
  }
  ValueId cast(ValueId x, DType type) {
    Expr expr;
    expr.cast(expr.input(0, values[x].type), type);
    return add(op::Map{expr}, {x});
  }

  ValueId reshape(ValueId x, Sizes to) { return add(op::Reshape{std::move(to)}, {x}); }
  ValueId transpose(ValueId x, Shape order) { return add(op::Transpose{std::move(order)}, {x}); }
  ValueId slice(ValueId x, int64_t axis, const Size& start, const Size& count, int64_t step = 1) {
    op::Slice part{Shape(sizes(x).size(), 0), Shape(sizes(x).size(), 1), sizes(x)};
    part.starts[axis] = start;
    part.steps[axis] = step;
    part.shape[axis] = count;
    return add(part, {x});
  }
  ValueId concat(std::vector<ValueId> parts, int64_t axis = 1) { return add(op::Concat{axis}, std::move(parts)); }

  /// The weights keep the variance of the input.
  ValueId conv(ValueId x, const ConvShape& form) {
    Shape filter(sizes(x).size(), form.kernel);
    filter[0] = form.channels;
    filter[1] = sizes(x)[1].number() / form.groups;
    const double reach = std::sqrt(3.0 * form.channels / element_count(filter));
    return add(op::Conv{window(x, form), form.groups},
               {x, weights(filter, -reach, reach), weights({form.channels}, -0.5, 0.5)});
  }
  ValueId conv_transpose(ValueId x, const ConvShape& form) {
    Shape filter(sizes(x).size(), form.kernel);
    filter[0] = sizes(x)[1].number();
    filter[1] = form.channels / form.groups;
    const double reach = std::sqrt(3.0 * form.channels / element_count(filter));
    return add(op::ConvTranspose{window(x, form), form.groups},
               {x, weights(filter, -reach, reach), weights({form.channels}, -0.5, 0.5)});
  }
  ValueId pool(ValueId x, op::Combine combine, int64_t kernel, int64_t stride = 1) {
    return add(op::Pool{combine, Shape(sizes(x).size() - 2, kernel), window(x, {.kernel = kernel, .stride = stride})},
               {x});
  }
  ValueId matmul(ValueId a, ValueId b) { return add(op::MatMul{}, {a, b}); }
  /// x W + b, over the last axis.
  ValueId linear(ValueId x, int64_t width) {
    const double reach = std::sqrt(3.0 / sizes(x).back().number());
    const ValueId product = matmul(x, weights({sizes(x).back().number(), width}, -reach, reach));
    return plus(product, weights({width}, -0.5, 0.5));
  }
  ValueId softmax(ValueId x) { return add(op::Softmax{values[x].rank() - 1}, {x}); }
  ValueId mean_of_last(ValueId x) { return add(op::Reduce{op::Combine::Mean, {values[x].rank() - 1}}, {x}); }
  ValueId layer_norm(ValueId x) {
    const ValueId centred = minus(x, mean_of_last(x));
    const ValueId variance = mean_of_last(apply(Fn::Pow, {centred, scalar(2)}));
    const ValueId normal = over(centred, apply(Fn::Sqrt, {plus(variance, scalar(1e-5))}));
    const ValueId scaled = times(normal, weights({sizes(x).back().number()}, 0.5, 1.5));
    return plus(scaled, weights({sizes(x).back().number()}));
  }

 private:
  [[nodiscard]] op::Window window(ValueId x, const ConvShape& form) const {
    const size_t axes = sizes(x).size() - 2;
    const Shape pad(axes, form.pad >= 0 ? form.pad : (form.kernel - 1) * form.dilation / 2);
    return {Shape(axes, form.stride), Shape(axes, form.dilation), pad, pad};
  }

  uint64_t seed_;
  std::shared_ptr<int32_t> symbols_ = std::make_shared<int32_t>(0);
  mutable std::set<Shape> shapes_;  // Keeps what shape() refers to.
};

template <class Primitive>
int count_of(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.as<Primitive>() != nullptr; });
}

}  // namespace pn::test
