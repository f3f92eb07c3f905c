// Maps, data movement and the primitives that work along axes.
#include <gmock/gmock.h>

#include "cpu/harness.h"

namespace pn::test {
namespace {

using ::testing::Contains;
using ::testing::Not;

Shape random_shape(Random& random) {
  Shape shape(random.integer(1, 4));
  for (int64_t& extent : shape) extent = random.integer(1, 5);
  shape[random.integer(0, std::ssize(shape) - 1)] = random.integer(1, 70);
  return shape;
}

/// One element at a time, so that a large value cannot hide the error of a small one.
void expect_each_close(const Graph& graph, const std::vector<Tensor>& inputs) {
  const Tensor expected = reference::evaluate(graph, inputs)[0];
  for (const std::string& isa : supported_instruction_sets()) {
    Choices choices;
    const Tensor actual = run_plan(*cpu_plan(graph, choices, isa), graph, inputs)[0];
    for (int64_t i = 0; i < expected.count(); ++i) {
      const double want = expected.real(i);
      const double got = actual.real(i);
      ASSERT_TRUE(got == want || (std::isnan(got) && std::isnan(want)) ||
                  std::abs(got - want) <= 2e-6 * std::abs(want) + 3e-7)
          << isa << ": " << graph.text() << "gives " << got << " for " << inputs[0].real(i) << ", not " << want;
    }
  }
}

TEST(CpuMap, EveryFunctionOfRealsIsAccurateUpToInfinity) {
  std::vector<float> values{0,  -0.0F, INFINITY, -INFINITY, NAN,  1e-20F, 1e20F,   -1e20F, 88,  -87,
                            89, -104,  0.5F,     1.5F,      2.5F, -2.5F,  8191.5F, -7000,  8200};
  for (int i = -300; i <= 300; ++i) values.push_back(i * std::abs(i) * 2e-4F);
  const Tensor a = Tensor::from_floats({std::ssize(values)}, values);
  std::rotate(values.begin(), values.begin() + 3, values.end());
  const Tensor b = Tensor::from_floats(a.shape(), values);
  for (auto function = Fn::Neg; function < Fn::Select; function = Fn(int(function) + 1)) {
    if (function == Fn::Not || (function >= Fn::And && function <= Fn::ShiftRight)) continue;
    Net net;
    std::vector<ValueId> operands{net.input(a.shape()), net.input(a.shape())};
    operands.resize(arity_of(function));
    net.output(net.apply(function, operands));
    expect_each_close(net, {a, b});
  }
}

TEST(CpuMap, IntegerFunctionsAreExact) {
  for (const DType type :
       {DType::I8, DType::U8, DType::I16, DType::U16, DType::I32, DType::U32, DType::I64, DType::U64}) {
    Net net;
    const ValueId a = net.input({9, 1}, type);
    const ValueId b = net.input({9}, type);
    for (const Fn function : {Fn::Neg, Fn::Abs, Fn::Sign, Fn::Not, Fn::Relu}) net.output(net.apply(function, {a}));
    for (auto function = Fn::Add; function < Fn::Select; function = Fn(int(function) + 1))
      net.output(net.apply(function, {a, b}));
    net.output(net.apply(Fn::Select, {net.apply(Fn::Less, {a, b}), a, b}));
    const Tensor numbers =
        Tensor::from_integers({9}, {0, 1, -1, 2, -7, 100, INT64_MIN, INT64_MAX, -128}).converted(type);
    expect_like_reference(net, {numbers.reshaped({9, 1}), numbers});
  }
}

TEST(CpuMap, CastsBetweenAllTypesAreExact) {
  const Tensor numbers =
      Tensor::from_floats({12}, {0, 1, -1, 0.4F, -2.7F, 300.25F, -300, 70000, 3e9F, 1e30F, -INFINITY, NAN});
  for (int from = 0; from <= int(DType::F8E5M2); ++from) {
    Net net;
    const ValueId x = net.input({12}, DType(from));
    for (int to = 0; to <= int(DType::F8E5M2); ++to) net.output(net.cast(x, DType(to)));
    expect_like_reference(net, {numbers.converted(DType(from))}, 0);
  }
}

TEST(CpuMap, QuantizesAndSelectsWithBroadcastOperandsInAnyLayout) {
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    Random random(seed);
    Net net;
    const Shape shape = random_shape(random);
    Shape thin = shape;
    for (int64_t& extent : thin) extent = random.chance(0.5) ? 1 : extent;
    const ValueId a = scrambled_input(net, shape, random, seed % 2 == 0 ? DType::F32 : DType::BF16);
    const ValueId b = scrambled_input(net, thin, random, seed % 3 == 0 ? DType::I8 : DType::F32);
    Expr expr;
    const int32_t x = expr.input(0, DType::F32);
    const int32_t y = expr.input(1, DType::F32);
    const int32_t scale = expr.constant(0.005, DType::F32);
    const int32_t zero = expr.constant(7, seed % 4 == 0 ? DType::U8 : DType::I8);
    const int32_t rounded = expr.apply(Fn::Dequantize, expr.apply(Fn::Quantize, x, scale, zero), scale, zero);
    expr.apply(Fn::Select, expr.apply(Fn::Not, expr.apply(Fn::Less, x, y)), rounded, y);
    net.output(net.add(op::Map{expr}, {a, b}));
    expect_like_reference(net);
    EXPECT_THAT(tactics_of(*cpu_plan(net)), Not(Contains("reference")));
  }
}

TEST(CpuMovement, KeepsEveryBitOfEveryType) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Net net;
    const auto type = DType(seed % (int(DType::F8E5M2) + 1));
    const Shape shape = random_shape(random);
    const int64_t rank = std::ssize(shape);
    const int64_t axis = random.integer(0, rank - 1);
    const ValueId x = net.cast(net.times(scrambled_input(net, shape, random), net.scalar(100)), type);
    const auto amounts = [&](int64_t low) {
      Shape values(rank);
      for (int64_t& value : values) value = random.integer(low, 2);
      return values;
    };
    const ValueId padded = net.add(op::Pad{amounts(0), amounts(0), 1}, {x});
    const ValueId larger = net.add(op::Upsample{amounts(1)}, {x});
    const ValueId twice = net.concat({padded, net.slice(padded, axis, 0, 0), padded}, axis);
    net.output(net.concat({net.reshape(twice, {net[twice].count()}), net.reshape(larger, {net[larger].count()})}, 0));
    net.output(net.add(op::Gather{axis}, {x, net.weights({2, 3}, -shape[axis], shape[axis] - 1, DType::I32)}));
    const ValueId indices = net.weights(shape, -shape[axis], shape[axis] - 1, DType::I64);
    const ValueId picked = net.add(op::GatherElements{axis}, {x, indices});
    net.output(picked);
    net.output(net.add(op::Scatter{axis}, {x, indices, net.slice(picked, axis, shape[axis] - 1, shape[axis], -1)}));
    net.output(x);
    net.output(x);
    net.output(indices);
    net.output(net.inputs[0].value);
    expect_like_reference(net, 0);
  }
}

TEST(CpuLines, MatchTheReferenceAlongAnyAxes) {
  using op::Combine;
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Net net;
    const Shape shape = seed < 4 ? Shape{20, 300} : random_shape(random);
    const int64_t axis = random.integer(0, std::ssize(shape) - 1);
    Shape axes;
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
      if (i == axis || random.chance(0.3)) axes.push_back(i);
    }
    const ValueId x = scrambled_input(net, shape, random, seed % 3 == 0 ? DType::BF16 : DType::F32);
    const auto real = [&](const Op& op) { return stored_as(net, net.add(op, {x}), DType::F32); };
    const ValueId ties = net.cast(net.times(real(op::Map{{{{}}}}), net.scalar(5)), DType::I32);
    net.output(real(op::Softmax{axis, seed % 2 == 0}));
    const ValueId normal = real(op::Normalize{axis, 1e-2, seed % 2 == 0});
    net.output(net.times(normal, net.weights({shape.begin() + axis, shape.end()})));
    for (const Combine combine : {Combine::Sum, Combine::Mean, Combine::Max, Combine::Min}) {
      net.output(net.plus(real(op::Reduce{combine, axes}), net.scalar(3)));
      net.output(net.add(op::Reduce{combine, axes}, {ties}));
    }
    const op::Accumulate running{axis, seed % 4 == 0 ? Combine::Product : Combine::Sum, random.chance(0.5),
                                 random.chance(0.5)};
    net.output(real(running));
    net.output(net.add(running, {ties}));
    for (const ValueId source : {ties, net.cast(ties, DType::F32), real(op::Map{{{{}}}})}) {
      net.output(net.add(op::ArgExtreme{axis, random.chance(0.5), random.chance(0.5)}, {source}));
      const ValueId top =
          net.add(op::TopK{axis, random.integer(1, (shape[axis] + 2) / 3), random.chance(0.5)}, {source});
      net.output(top);
      net.output(top + 1);
    }
    expect_like_reference(net);
    EXPECT_THAT(tactics_of(*cpu_plan(net)), Not(Contains("reference")));
  }
}

TEST(CpuLines, NanWinsEverySelection) {
  Net net;
  const ValueId x = net.input({1, 1, 1, 6});
  for (const bool largest : {true, false}) {
    net.output(net.add(op::ArgExtreme{3, largest}, {x}));
    net.output(net.add(op::TopK{3, 5, largest}, {x}) + 1);
    net.output(net.add(op::Reduce{largest ? op::Combine::Max : op::Combine::Min, {3}}, {x}));
  }
  net.output(net.pool(x, op::Combine::Max, 3));
  expect_like_reference(net, {Tensor::from_floats({1, 1, 1, 6}, {-0.0F, NAN, 0, INFINITY, -INFINITY, -1})});
}

TEST(CpuLines, SuppressesOverlappingBoxes) {
  Net net;
  const ValueId corners = net.input({2, 50, 2});
  const ValueId boxes = net.concat({corners, net.plus(corners, net.scalar(1))}, 2);
  net.output(net.add(op::Suppress{0.3}, {boxes, net.input({2, 50}, DType::I32)}));
  expect_like_reference(net);
}

}  // namespace
}  // namespace pn::test
