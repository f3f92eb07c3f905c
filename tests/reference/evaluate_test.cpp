// Results worked out on paper. ONNX's conformance cases check the same code far more widely.
#include "reference/evaluate.h"

#include <gmock/gmock.h>

#include <cmath>

#include "graph/symbols.h"

namespace pn::reference {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

std::vector<double> numbers(const Tensor& tensor) {
  std::vector<double> result(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) result[i] = tensor.real(i);
  return result;
}

std::vector<double> result_of(const Op& op, const std::vector<Tensor>& inputs) {
  return numbers(evaluate(op, inputs)[0]);
}

std::vector<double> applied(Fn function, DType type, const Shape& a, const Shape& b) {
  Expr expr;
  const int32_t left = expr.input(0, type);
  expr.apply(function, left, expr.input(1, type));
  const auto operand = [&](const Shape& values) {
    return Tensor::from_integers({std::ssize(values)}, values).converted(type);
  };
  return result_of(op::Map{expr}, {operand(a), operand(b)});
}

const Tensor kTwoByThree = Tensor::from_floats({2, 3}, {1, 2, 3, 4, 5, 6});

TEST(Reference, IntegerArithmeticWrapsAndNeverTraps) {
  EXPECT_THAT(applied(Fn::Add, DType::I8, {127, -128}, {1}), ElementsAre(-128, -127));
  EXPECT_THAT(applied(Fn::Div, DType::I64, {-7, 7, INT64_MIN}, {2, 0, -1}), ElementsAre(-3, 0, -0x1p63));
  EXPECT_THAT(applied(Fn::Mod, DType::I32, {-7, 7}, {3, -3}), ElementsAre(2, -2));
  EXPECT_THAT(applied(Fn::Rem, DType::I32, {-7, 7}, {3, -3}), ElementsAre(-1, 1));
  EXPECT_THAT(applied(Fn::Less, DType::U64, {-1, 1}, {2}), ElementsAre(0, 1));
  EXPECT_THAT(applied(Fn::Pow, DType::I32, {3, -1, 2}, {4, -3, -1}), ElementsAre(81, -1, 0));
}

TEST(Reference, MovesElements) {
  EXPECT_THAT(result_of(op::Transpose{{1, 0}}, {kTwoByThree}), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(result_of(op::Slice{{1, 2}, {1, -2}, {1, 2}}, {kTwoByThree}), ElementsAre(6, 4));
  EXPECT_THAT(result_of(op::Pad{{0, 1}, {0, 0}, 9}, {kTwoByThree}), ElementsAre(9, 1, 2, 3, 9, 4, 5, 6));
  EXPECT_THAT(result_of(op::Upsample{{2, 1}}, {kTwoByThree}), ElementsAre(1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6));
  EXPECT_THAT(result_of(op::Gather{1}, {kTwoByThree, Tensor::from_integers({2}, {-1, 0})}), ElementsAre(3, 1, 6, 4));
}

TEST(Reference, RefusesAnIndexOutOfRange) {
  const auto gather = [] { evaluate(op::Gather{0}, {kTwoByThree, Tensor::from_integers({}, {2})}); };
  EXPECT_THAT(gather, ThrowsMessage<Error>(HasSubstr("index 2 is out of range")));
}

TEST(Reference, MultipliesAndConvolves) {
  EXPECT_THAT(result_of(op::MatMul{}, {kTwoByThree, kTwoByThree.reshaped({2, 3, 1})}), ElementsAre(14, 32, 32, 77));
  const std::vector<Tensor> operands{kTwoByThree.reshaped({1, 2, 3}), Tensor::from_floats({2, 1, 2}, {1, 10, 1, -1}),
                                     Tensor::from_floats({2}, {100, 0})};
  EXPECT_THAT(result_of(op::Conv{{{2}, {1}, {1}, {0}}, 2}, operands), ElementsAre(110, 132, -4, -1));
  EXPECT_THAT(result_of(op::ConvTranspose{{{2}, {1}, {1}, {2}}, 2}, operands), ElementsAre(110, 102, 120, -4, 5, -5));
}

TEST(Reference, RanksTiesByPositionAndNanFirst) {
  const auto top = evaluate(op::TopK{.axis = 0, .k = 3}, {Tensor::from_floats({4}, {2, NAN, 1, 2})});
  EXPECT_THAT(numbers(top[0]), ElementsAre(IsNan(), 2, 2));
  EXPECT_THAT(numbers(top[1]), ElementsAre(1, 0, 3));
}

TEST(Reference, OnlyKeptBoxesOfTheSameClassSuppress) {
  const Tensor boxes = Tensor::from_floats({1, 4, 4}, {0, 0, 10, 1, 3, 0, 13, 1, 6, 0, 16, 1, 0, 0, 10, 1});
  EXPECT_THAT(result_of(op::Suppress{0.5}, {boxes, Tensor::from_integers({1, 4}, {0, 0, 0, 1})}),
              ElementsAre(1, 0, 1, 1));
}

TEST(Reference, CountsAndFindsPositions) {
  EXPECT_THAT(result_of(op::Count{7, -2, 3}, {}), ElementsAre(7, 5, 3));
  const auto found = evaluate(op::Positions{}, {Tensor::from_integers({4}, {0, 1, 0, 1}).converted(DType::Bool)});
  EXPECT_THAT(numbers(found[0]), ElementsAre(1, 3, 0, 0));
  EXPECT_THAT(numbers(found[1]), ElementsAre(2));
}

TEST(Reference, PicksBoxesForEachClass) {
  const Tensor boxes = Tensor::from_floats({1, 3, 4}, {0, 0, 10, 1, 3, 0, 13, 1, 6, 0, 16, 1});
  const Tensor scores = Tensor::from_floats({1, 3, 3}, {0.9F, 0.9F, 0.3F, 0.5F, 0.6F, 0.5F, NAN, 0.25F, 0.3F});
  const auto number = [](float value) { return Tensor::from_floats({}, {value}); };
  EXPECT_THAT(result_of(op::PickBoxes{2}, {boxes, scores, number(0.5F), number(0.25F)}),
              ElementsAre(0, 2, 1, -1, 2, -1));
}

TEST(Reference, RecursBothWaysWithinTheLengths) {
  // state = relu(x + 10 state + 1)
  const auto results = evaluate(op::Recurrent{op::Recurrent::Cell::Relu},
                                {Tensor::from_floats({3, 1, 2, 1}, {1, 1, 2, 2, 3, 3}),
                                 Tensor::filled(DType::F32, {2, 1, 1}, 10), Tensor::filled(DType::F32, {2, 1}, 1),
                                 Tensor::from_floats({1, 2, 1, 1}, {0, 7}), Tensor::filled(DType::I32, {1}, 2)});
  EXPECT_THAT(numbers(results[0]), ElementsAre(2, 732, 23, 73, 0, 0));
  EXPECT_THAT(numbers(results[1]), ElementsAre(23, 732));
}

TEST(Reference, SolvesSymbolsAndChecksConditions) {
  const Size half(Symbol{0, 1, 4, 2});
  const Size given(Symbol{1, 0, 9, 1});
  Graph graph;
  graph.add_input("x", DType::F32, {2 * half});
  graph.add_output("y", graph.add(op::Count{half, 1, given}, {}));
  graph.conditions.push_back({given, Condition::Relation::AtMost, half, "it counts too far"});
  const auto run = [&](int64_t length, int64_t count) {
    return numbers(evaluate(graph, {Tensor(DType::F32, {length})}, {}, Shape{kUnsolved, count})[0]);
  };
  EXPECT_THAT(run(6, 2), ElementsAre(3, 4));
  EXPECT_THAT([&] { run(5, 2); }, ThrowsMessage<Error>(HasSubstr("'x' must be")));
  EXPECT_THAT([&] { run(2, 2); }, ThrowsMessage<Error>(HasSubstr("it counts too far")));
}

TEST(Reference, RoundsEachValueToItsStorage) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::F32, {3});
  const ValueId half = graph.apply(Fn::Abs, {x});
  const ValueId quantised = graph.apply(Fn::Abs, {x});
  graph[half].type = DType::F16;
  graph[quantised].type = DType::I8;
  graph[quantised].quantization = Quantization{.scales = {0.5F}, .zero_point = -1};
  graph.add_output("half", half);
  graph.add_output("real", graph.apply(Fn::Neg, {quantised}));
  const auto outputs = evaluate(graph, {Tensor::from_floats({3}, {2049, 1.25F, 0.75F})});
  EXPECT_THAT(numbers(outputs[0]), ElementsAre(2048, 1.25, 0.75));
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(-64, -1, -1));
}

}  // namespace
}  // namespace pn::reference
