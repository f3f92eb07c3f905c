// Results worked out on paper. ONNX's conformance cases check the same code far more widely.
#include "reference/evaluate.h"

#include <gmock/gmock.h>

#include <cmath>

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
