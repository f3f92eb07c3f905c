#include "engine/range_gate.h"

#include <gmock/gmock.h>

#include "engine/points.h"
#include "engine/truth.h"
#include "reference/evaluate.h"
#include "support/net.h"

namespace pn::engine {
namespace {

using testing::HasSubstr;

const Symbol kBatch{0, 1, 32, 1};
const Symbol kLength{1, 1, 200, 16};

Graph softmax_along(int64_t axis) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::F32, {Size(kBatch), Size(kLength), 2});
  graph.add_output("y", graph.add(op::Softmax{axis}, {x}));
  return graph;
}

int class_by_rows(const Point& point) {
  const int64_t rows = point[0] * point[1];
  return rows < 50 ? 0 : rows < 55 ? 1 : rows < 3000 ? 2 : 3;
}

class ClassesOnly final : public Plan {
 public:
  [[nodiscard]] const std::vector<StepInfo>& steps() const override { PN_BUG("unused"); }
  [[nodiscard]] int64_t weight_bytes() const override { return 0; }
  [[nodiscard]] int64_t activation_bytes() const override { return 0; }
  [[nodiscard]] int size_class(SymbolValues values) const override {
    return class_by_rows({values.front(), values.back()});
  }
  [[nodiscard]] std::string fingerprint() const override { return {}; }
  void write(Writer& /*writer*/) const override {}
  [[nodiscard]] std::shared_ptr<Executable> load(int /*device*/) const override { return nullptr; }
};

TEST(RangeGate, CatchesAFaultInAnyClassOrAtEitherEnd) {
  const auto model = std::make_shared<Graph>(softmax_along(2));
  const vision::Interface interface { model->input_ports(), model->output_ports() };
  RangeGate gate({.model = model,
                  .stand_ins = std::make_shared<StandIns>(interface, accuracy::Samples::seeded(interface.inputs),
                                                          accuracy::SampleOptions{}),
                  .truth = exact_runner(*model, 1),
                  .settings = {{}}});
  const auto judge = [&](const std::function<bool(const Shape&)>& is_wrong) {
    return gate.judge(ClassesOnly(), [&](const std::vector<Tensor>& inputs) {
      return is_wrong(inputs[0].shape()) ? inputs : reference::evaluate(*model, inputs);
    });
  };
  EXPECT_EQ(judge([](const Shape&) { return false; }).failure.reason, "");
  for (int faulty = 0; faulty < 4; ++faulty) {
    EXPECT_FALSE(judge([&](const Shape& shape) { return class_by_rows(shape) == faulty; }).failure.passed()) << faulty;
  }
  for (const Shape& end : {Shape{1, 1, 2}, Shape{32, 200, 2}}) {
    EXPECT_THAT(judge([&](const Shape& shape) { return shape == end; }).failure.reason, HasSubstr(shape_text(end)));
  }
}

TEST(RangeGate, SetsAsideOnlyAMadeUpInputOnWhichRoundingChangesTheAnswer) {
  // Whether the first element of x exceeds a bar, as a factor of all of x.
  const auto judge = [](bool bar_at_first_input, bool always_wrong) {
    const Sizes shape{1, Size(Symbol{0, 400, 401, 400})};
    const vision::Interface interface {
      {{"x", DType::F32, {1, 400}}}, {
        {
          "y", DType::F32, { 1, 400 }
        }
      }
    };
    const auto stand_ins =
        std::make_shared<StandIns>(interface, accuracy::Samples::seeded(interface.inputs), accuracy::SampleOptions{});
    const double first = stand_ins->at({{1, 401}}, 1)[0][0].real(0);
    const auto model = std::make_shared<test::Net>();
    const ValueId x = model->input(shape);
    const ValueId bar =
        model->add_constant(Tensor::filled(DType::F32, {}, bar_at_first_input ? first * (1 + 0x1p-12) : 9));
    const ValueId is_over = model->apply(Fn::Less, {bar, model->slice(x, 1, 0, 1)});
    model->output(model->apply(Fn::Select, {is_over, x, model->apply(Fn::Neg, {x})}));
    RangeGate gate({.model = model,
                    .stand_ins = stand_ins,
                    .truth = exact_runner(*model, 1),
                    .settings = {{}},
                    .rounding = 0x1p-11F});
    return gate.judge(ClassesOnly(), [&](const std::vector<Tensor>& inputs) {
      std::vector<Tensor> outputs = reference::evaluate(*model, inputs);
      if (inputs[0].count() != 401 || (inputs[0].real(0) != first && !always_wrong)) return outputs;
      for (float& value : outputs[0].as<float>()) value = -value;
      return outputs;
    });
  };
  EXPECT_EQ(judge(true, false).failure.reason, "");
  EXPECT_THAT(judge(true, false).warnings, testing::Contains(HasSubstr("rounding alone")));
  EXPECT_FALSE(judge(false, false).failure.passed());
  EXPECT_FALSE(judge(true, true).failure.passed());
}

TEST(Points, EdgesAreNeighboursThatTheModelTakes) {
  const Solver range({.inputs = {{"x", DType::F32, Sizes(1, Size(Symbol{0, 1, 100'000, 3}))}},
                      .symbols = {{0, 1, 100'000, 3}},
                      .conditions = {{Size(Symbol{0, 1, 100'000, 3}) % 3, Condition::Relation::Equal, 0}}});
  const auto class_of = [](const Point& point) { return (point[0] > 64 ? 1 : 0) + (point[0] > 70'000 ? 1 : 0); };
  EXPECT_EQ(class_edges(range, class_of), (std::vector<Point>{{63}, {66}, {69'999}, {70'002}}));
}

TEST(Points, ADearTopGivesWayToEachDimensionsOwn) {
  const Solver range(Signature::of(softmax_along(2)));
  EXPECT_EQ(range_ends(range, [](const Point& point) { return point[0] * point[1] <= 1; }),
            (std::vector<Point>{{1, 1}, {32, 1}, {1, 200}}));
}

TEST(RepeatedBatch, IsFoundOnlyAlongAnAxisWhoseEntriesStayApart) {
  for (const int64_t mixed : {0, 1}) {
    const Graph graph = softmax_along(mixed);
    const Solver range(Signature::of(graph));
    const auto inputs = [&](const Point& point) {
      return std::vector{test::random_tensor(range.shapes_at(point)[0], 1)};
    };
    const auto found = RepeatedBatch::find(range, exact_runner(graph, 1), inputs);
    ASSERT_TRUE(found);
    const Point point{11, 13};
    EXPECT_EQ(found->distinct(point), mixed == 0 ? (Point{11, 2}) : (Point{2, 13}));
    const std::vector<Tensor> few = inputs(found->distinct(point));
    EXPECT_TRUE(test::close(found->repeat_outputs(reference::evaluate(graph, few), point),
                            reference::evaluate(graph, found->repeat_inputs(few, point)), 1e-6));
  }
}

}  // namespace
}  // namespace pn::engine
