#include "flow/pretend.h"

namespace pn::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const RegionBody kRectify = [](Net& n, const Values& in) { return Values{n.relu(in[0])}; };
const RegionBody kDouble = [](Net& n, const Values& in) { return Values{n.concat({in[0], in[0]}, 0)}; };

ValueId below(Net& net, ValueId x, double limit) { return net.apply(Fn::Less, {x, net.scalar(limit, net[x].type)}); }
ValueId sum_of(Net& net, ValueId list) { return net.reshape(net.add(op::Reduce{op::Combine::Sum, {0}}, {list}), {}); }

TEST(Cut, LeavesAFlatGraphToTheBackEnd) {
  Net net;
  net.output(net.linear(kept_rows(net, net.input({9, 4}), net.input({9}, DType::Bool)), 3));
  for (const bool is_device : {true, false}) {
    const Built built(net, is_device);
    EXPECT_EQ(flow::is_joined(*built.plan), !is_device);
    EXPECT_EQ(built.program.blocks.size(), is_device ? 1 : 2);
    built.check(random_inputs(net));
  }
}

TEST(Cut, ChecksAConditionOnceItsSymbolIsMeasured) {
  Net net;
  const ValueId x = net.input({4});
  const ValueId kept = kept_rows(net, x, net.input({4}, DType::Bool));
  net.output(net.add(op::TopK{0, 3}, {kept}, "top", &net.conditions));
  const Built built(net);
  const auto keeping = [](const Shape& flags) {
    return std::vector{random_tensor({4}, 1), Tensor::from_integers({4}, flags).converted(DType::Bool)};
  };
  EXPECT_THAT([&] { built.runner(keeping({1, 0, 0, 1}), {}); }, ThrowsMessage<Error>(HasSubstr("at least k = 3")));
  built.check(keeping({1, 1, 0, 1}));
}

TEST(Cut, KeepsWeightsConstantAndLayersWhole) {
  Net net;
  const ValueId weights = net.transpose(net.weights({8, 8}), {1, 0});
  const ValueId x = net.input({2, 8});
  const ValueId beside = net.matmul(x, weights);
  const RegionBody product = [](Net& n, const Values& in) { return Values{n.matmul(in[0], in[1])}; };
  net.output(net.plus(beside, branch(net, net.input({}, DType::Bool), {x, weights}, product, product)));
  const Built built(net);
  ASSERT_EQ(built.program.blocks.size(), 3);
  for (const Graph& block : built.program.blocks) EXPECT_TRUE(block[block.nodes[0].inputs[1]].constant);
  built.check(random_inputs(net));
}

TEST(Branch, WaitsOnlyForWhatTheDeviceComputed) {
  Net net;
  const Size length = net.open(1, 9);
  const ValueId x = net.input({length});
  const ValueId rates = net.input({2}, DType::I64);
  const ValueId rate = net.add(op::Gather{0}, {rates, net.scalar(-1, DType::I64)});
  net.output(branch(net, below(net, rate, 16000), {x}, kRectify, kDouble));
  net.output(branch(net, below(net, size_as_value(net, 2 * length), 9), {x}, kDouble, kRectify));
  const Built steered(net);
  net.output(branch(net, below(net, sum_of(net, x), 0), {x}, kRectify, kDouble));
  const Built computed(net);
  for (const int64_t count : {9, 1, 4, 5}) {
    const std::vector inputs{random_tensor({count}, count), Tensor::from_integers({2}, {0, count * 3500})};
    EXPECT_EQ(steered.check(inputs), 0);
    EXPECT_EQ(computed.check(inputs), 1);
  }
}

TEST(Branch, SeesAnInputThatWasWrittenInPlace) {
  Net net;
  const ValueId flag = net.input({}, DType::Bool);
  net.output(branch(net, flag, {net.input({3})}, kRectify, kDouble));
  const Built built(net);
  auto* place = static_cast<bool*>(built.session->input_buffer(0));
  built.check({truth(true), random_tensor({3}, 1)});
  *place = false;
  built.session->enqueue(nullptr);
  built.session->synchronize(nullptr);
  EXPECT_EQ(built.program.outputs[0].shape.at(built.session->sizes()), Shape{6});
}

TEST(Branch, ThatCannotRunFailsOnlyIfItIsTaken) {
  Net net;
  const ValueId flag = net.input({}, DType::Bool);
  const RegionBody top_seven = [](Net& n, const Values& in) {
    return Values{n.add(op::TopK{0, 7}, {in[0]}, "top", &n.conditions)};
  };
  net.output(branch(net, flag, {net.input({net.open(1, 9, 2)})}, top_seven, kRectify));
  const Built built(net);
  const auto too_short = [&] { built.runner({truth(true), random_tensor({3}, 1)}, {}); };
  EXPECT_THAT(too_short, ThrowsMessage<Error>(AllOf(HasSubstr("then branch of 'If'"), HasSubstr("k = 7"))));
  built.check({truth(false), random_tensor({3}, 1)});
  built.check({truth(true), random_tensor({8}, 1)});
}

TEST(Branch, MayWriteAnOutputOverItsInput) {
  Net net;
  const ValueId x = net.input({4});
  const ValueId y = branch(net, net.input({}, DType::Bool), {x}, kRectify, kRectify);
  net.output(y);
  net.output(net.minus(x, y));
  const Built built(net, false);
  Tensor state = Tensor::from_floats({4}, {-1, 2, -3, 4});
  Tensor rest(DType::F32, {4});
  bool flag = true;
  const Binding shared{state.data(), 16};
  built.session->enqueue_bound(std::vector<Binding>{shared, {&flag, 1}},
                               std::vector<Binding>{shared, {rest.data(), 16}}, nullptr);
  built.session->synchronize(nullptr);
  EXPECT_THAT(state.integers(), ::testing::ElementsAre(0, 2, 0, 4));
  EXPECT_THAT(rest.integers(), ::testing::ElementsAre(-1, 0, -3, 0));
}

TEST(Loop, CountsOnTheHostAndStopsAllocating) {
  Net net;
  const LoopForm form{net.input({}, DType::I64), {net.input({1, 3}), net.scalar(0, DType::I64)}, {}, 0, 1, 300};
  const ValueId results = loop(net, form, [](Net& n, const Values& in) {
    const ValueId counter = n.plus(in[3], n.scalar(2, DType::I64));
    const ValueId row = n.plus(n.slice(in[2], 0, 0, 1), n.cast(in[0], DType::F32));
    return Values{below(n, counter, 400), n.concat({row, in[2]}, 0), counter, row, counter};
  });
  for (int i = 0; i < 4; ++i) net.output(results + i);
  for (const bool is_device : {true, false}) {
    const Built built(net, is_device);
    for (const int64_t trips : {3, 0, -1, 1000}) EXPECT_EQ(built.check({whole(trips), random_tensor({1, 3}, 1)}), 0);
    allocations = 0;
    built.check({whole(150), random_tensor({1, 3}, 1)});
    EXPECT_EQ(allocations, 0);
  }
}

TEST(Loop, CarriedValuesMayTakeEachOthersPlaces) {
  Net net;
  const LoopForm form{net.input({}, DType::I64), {net.input({5}), net.input({5}), net.input({5}), net.input({5})}};
  const ValueId results = loop(net, form, [](Net& n, const Values& in) {
    const ValueId turned = branch(
        n, below(n, in[0], 2), {in[2], in[3]},
        [](Net&, const Values& two) {
          return Values{two[1], two[0]};
        },
        [](Net& m, const Values& two) {
          return Values{m.plus(two[0], two[1]), two[0]};
        });
    return Values{in[1], turned, in[4], turned + 1, in[5], in[2]};
  });
  for (int i = 0; i < 5; ++i) net.output(results + i);
  for (const bool is_device : {true, false}) {
    const Built built(net, is_device);
    std::vector<Tensor> inputs = random_inputs(net);
    for (const int64_t trips : {1, 2, 7}) {
      inputs[0] = whole(trips);
      built.check(inputs);
    }
  }
}

TEST(Loop, NestsAndMeasures) {
  Net net;
  const LoopForm form{net.scalar(3, DType::I64), {net.input({12})}, {}, 0, 0};
  net.output(loop(net, form, [](Net& n, const Values& in) {
    const ValueId kept = kept_rows(n, in[2], below(n, in[2], 0.7));
    return Values{in[1], loop(n, {in[0], {kept}}, [](Net& m, const Values& deep) {
                    return Values{deep[1], m.plus(deep[2], m.scalar(0.25))};
                  })};
  }));
  for (const bool is_device : {true, false}) {
    const Built built(net, is_device);
    for (const uint64_t seed : {1, 2, 3}) built.check(random_inputs(net, seed));
  }
}

TEST(Loop, ThatNeverEndsIsStoppedUnderALimit) {
  Net net;
  const LoopForm form{net.scalar(0x1p63, DType::I64), {net.input({})}};
  net.output(loop(net, form, [](Net& n, const Values& in) { return Values{below(n, in[2], 10), in[2]}; }));
  const Built built(net);
  const flow::LoopLimit limit;
  EXPECT_THAT([&] { built.runner(random_inputs(net), {}); }, ThrowsMessage<Error>(HasSubstr("'Loop' has not ended")));
}

TEST(Measure, RefusesASizeOutOfRange) {
  Net net;
  const Size count = net.open(0, 50);
  net.add(op::Measure{count}, {net.input({}, DType::I64)}, "count");
  net.output(net.count_to(count));
  const Built built(net);
  for (const int64_t wrong : {-1, 51}) {
    EXPECT_THAT([&] { built.runner({whole(wrong)}, {}); }, ThrowsMessage<Error>(HasSubstr("from 0 to 50")));
  }
  EXPECT_EQ(built.check({whole(50)}), 0);
}

TEST(Formula, AgreesWithTheReference) {
  const std::vector<double> numbers{0, -1, 7, -2.5, 3e9, -0x1p63, NAN};
  for (const DType type : {DType::I32, DType::I64, DType::F32}) {
    Net net;
    const ValueId a = net.input({}, type);
    const ValueId b = net.input({}, type);
    for (const Fn function :
         {Fn::Add, Fn::Sub, Fn::Mul, Fn::Div, Fn::Min, Fn::Max, Fn::Equal, Fn::Less, Fn::LessEqual}) {
      net.output(net.cast(net.apply(function, {a, b}), DType::I64));
    }
    for (const Fn function : {Fn::Neg, Fn::Floor, Fn::Ceil}) net.output(net.cast(net.apply(function, {a}), DType::I32));
    const ValueId either = net.apply(Fn::Or, {net.cast(a, DType::Bool), net.apply(Fn::Not, {below(net, b, 0)})});
    net.output(net.cast(net.apply(Fn::Select, {either, a, b}), DType::I64));
    const RegionBody same = [](Net&, const Values& in) { return in; };
    net.output(branch(net, either, {a}, same, same));
    const Built built(net);
    EXPECT_TRUE(built.program.blocks.empty());
    for (const double x : numbers) {
      for (const double y : numbers) built.check({Tensor::filled(type, {}, x), Tensor::filled(type, {}, y)});
    }
  }
}

TEST(Precision, IsChosenForEachBlockOnWhatItMeets) {
  Net net;
  const ValueId flag = net.input({}, DType::Bool);
  const ValueId x = net.input({net.open(1, 4), 16});
  const RegionBody layer = [](Net& n, const Values& in) { return Values{n.linear(n.relu(in[0]), 16)}; };
  const ValueId y = branch(net, flag, {x}, layer, layer);
  net.output(loop(net, {net.scalar(6, DType::I64), {y, y}}, [](Net& n, const Values& in) {
    return Values{in[1], n.linear(in[3], 16), n.times(in[3], n.scalar(10))};
  }));
  precision::Calibration calibration({2, [](size_t i) {
                                        return std::vector{truth(true), random_tensor({int64_t(i) + 1, 16}, i)};
                                      }});
  const auto reasons = [&](precision::Mode mode) {
    flow::Program program = Built(net).program;
    Choices choices;
    std::string text;
    for (const auto& [node, reason] :
         flow::assign_precision(program, choices, {mode, {DType::F16, DType::I8}, &calibration}).reasons) {
      text += fmt::format("{}: {}\n", node, reason);
    }
    return text;
  };
  EXPECT_THAT(reasons(precision::Mode::Fp16), ::testing::MatchesRegex("Loop/body/MatMul: [^\n]*too large for fp16\n"));
  EXPECT_EQ(reasons(precision::Mode::Int8), "If/else/MatMul: no data shows the range of its input\n");
}

}  // namespace
}  // namespace pn::test
