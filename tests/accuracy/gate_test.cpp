#include "accuracy/gate.h"

#include "accuracy/output_store.h"
#include "support/tensors.h"
#include "vision/gradient.h"
#include "vision/head.h"

namespace pn::accuracy {
namespace {

using ::testing::HasSubstr;
using vision::Detection;
using Fault = std::function<void(Detection&)>;

uint64_t seed_of(const std::vector<Tensor>& inputs) { return static_cast<uint64_t>((inputs[0].real(0) + 1) * 1e6); }

/// A detector on 64x64 pictures, which have 84 anchors. It finds 12 objects, some with equal scores.
class DetectorGate : public ::testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kRows = 84;
  static constexpr int64_t kClasses = 5;

  static Shape output_shape() { return GetParam() ? Shape{1, 40, 6} : Shape{1, 4 + kClasses, kRows}; }

  static Runner runner(const Fault& fault) {
    return [fault](const std::vector<Tensor>& inputs) {
      test::Random random(seed_of(inputs));
      vision::Detections rows;
      for (int i = 0; i < kRows; ++i) {
        const auto x = static_cast<float>(random.real(0, 600));
        const auto y = static_cast<float>(random.real(0, 600));
        const auto side = static_cast<float>(random.real(20, 200));
        rows.push_back({x, y, x + side, y + side, i < 12 ? 0.9F - 0.15F * static_cast<float>(i >> 2) : 0.002F,
                        static_cast<int32_t>(random.integer(0, kClasses - 1))});
        fault(rows.back());
      }
      return std::vector{GetParam() ? end_to_end(rows) : classic(rows)};
    };
  }

  static Tensor end_to_end(vision::Detections rows) {
    std::ranges::stable_sort(rows, std::greater(), &Detection::score);
    std::vector<float> values;
    for (const Detection& d : std::span(rows).first(40)) {
      values.insert(values.end(), {d.x1, d.y1, d.x2, d.y2, d.score, static_cast<float>(d.label)});
    }
    return Tensor::from_floats(output_shape(), values);
  }

  static Tensor classic(const vision::Detections& rows) {
    Tensor output(DType::F32, output_shape());
    for (int64_t i = 0; i < kRows; ++i) {
      const Detection& d = rows[i];
      const std::array box{(d.x1 + d.x2) / 2, (d.y1 + d.y2) / 2, d.x2 - d.x1, d.y2 - d.y1};
      for (int k = 0; k < 4; ++k) output.set_real(k * kRows + i, box[k]);
      output.set_real((4 + d.label) * kRows + i, d.score);
    }
    return output;
  }

  static Gate gate(size_t samples, const GateOptions& options = {}) {
    const vision::Interface model{{{"images", DType::F32, {1, 3, 64, 64}}}, {{"out", DType::F32, output_shape()}}};
    return {model, Samples::seeded(model.inputs, samples), runner([](Detection&) {}), options};
  }
};

TEST_P(DetectorGate, PassesRoundingNoiseThatSwapsRows) {
  for (const size_t samples : {1, 12}) {
    test::Random random(samples);
    const Runner noisy = runner([&](Detection& d) {
      d.score *= static_cast<float>(random.real(0.98, 1.02));
      for (float* edge : {&d.x1, &d.y1, &d.x2, &d.y2}) *edge += static_cast<float>(random.real(-0.3, 0.3));
    });
    EXPECT_EQ(gate(samples).judge(noisy).reason, "");
    EXPECT_EQ(gate(samples).screen(noisy).reason, "");
    EXPECT_THAT(gate(samples).judge(noisy).kept, HasSubstr("100.0% of"));
  }
}

TEST_P(DetectorGate, NamesEachFault) {
  const std::vector<std::pair<std::string, Fault>> faults{
      {"box shift", [](Detection& d) { d.x1 += 4, d.x2 += 4; }},
      {"score", [](Detection& d) { d.score *= 0.6F; }},
      {"classes", [](Detection& d) { d.label = (d.label + 1) % kClasses; }},
      {"", [](Detection& d) { d = {}; }},
      {"", [](Detection& d) { d.x1 += 300, d.x2 += 300; }},
      {"", [](Detection& d) { d.score = d.score < 0.1F && d.x1 < 100 ? 0.8F : d.score; }},
      {"nan", [](Detection& d) { d.y1 = d.score < 0.1F ? NAN : d.y1; }},
  };
  for (const size_t samples : {1, 12}) {
    const Gate judge = gate(samples);
    for (const auto& [words, fault] : faults) {
      for (const Verdict& verdict : {judge.judge(runner(fault)), judge.screen(runner(fault))}) {
        EXPECT_GT(verdict.strain(), 1) << words;
        EXPECT_FALSE(verdict.passed()) << words;
        if (!words.empty() && (GetParam() || words != "classes")) {
          EXPECT_THAT(verdict.reason, HasSubstr(words));
        }
      }
    }
  }
}

TEST_P(DetectorGate, SaysWhenItSawNoDetection) {
  const vision::Interface model{{{"images", DType::F32, {1, 3, 64, 64}}}, {{"out", DType::F32, output_shape()}}};
  const Runner faint = runner([](Detection& d) { d.score /= 20; });
  EXPECT_THAT(Gate(model, Samples::seeded(model.inputs), faint).judge(faint).doubts,
              ::testing::ElementsAre(HasSubstr("detects nothing")));
}

TEST_P(DetectorGate, AMapBudgetAllowsMoreNoiseButNoShrunkenScores) {
  const Gate budget = gate(8, {.max_map_drop = 0.1});
  const Runner shifted = runner([](Detection& d) { d.x1 += 1.4F; });
  EXPECT_FALSE(gate(8).judge(shifted).passed());
  EXPECT_EQ(gate(8, {.max_relative_error = 0.06}).judge(shifted).reason, "");
  EXPECT_EQ(budget.judge(shifted).reason, "");
  EXPECT_EQ(budget.screen(shifted).reason, "");
  EXPECT_THAT(budget.judge(runner([](Detection& d) { d.x1 += 15; })).reason, HasSubstr("mAP50-95 drop"));
  EXPECT_THAT(budget.judge(runner([](Detection& d) { d.score *= 0.6F; })).reason, HasSubstr("size of scores"));
}

INSTANTIATE_TEST_SUITE_P(EndToEndOrNot, DetectorGate, ::testing::Bool());

TEST(RotatedDetectorGate, LetsRowsSwapButNotTurn) {
  const vision::Interface model{
      {{"images", DType::F32, {1, 3, 64, 64}}}, {{"out", DType::F32, {1, 3, 7}}}, {{"task", "obb"}}};
  const auto giving = [](std::vector<float> first, const std::vector<float>& second) -> Runner {
    first.insert(first.end(), second.begin(), second.end());
    first.insert(first.end(), {5, 5, 4, 4, 0.001, 0, 0});
    return [first](const std::vector<Tensor>&) { return std::vector{Tensor::from_floats({1, 3, 7}, first)}; };
  };
  const std::vector<float> ship{20, 20, 30, 8, 0.8, 1, 0.5};
  const std::vector<float> plane{50, 40, 10, 12, 0.8, 0, 1.2};
  const Gate gate(model, Samples::seeded(model.inputs, 4), giving(ship, plane), {});
  EXPECT_EQ(gate.judge(giving(plane, ship)).reason, "");
  EXPECT_THAT(gate.judge(giving(plane, {20, 20, 30, 8, 0.8, 1, 0.8})).reason, HasSubstr("out/extras"));
  EXPECT_THAT(gate.judge(giving(plane, {24, 20, 30, 8, 0.8, 1, 0.5})).reason, HasSubstr("out/boxes"));
}

TEST(SplitDetectorGate, MatchesRowsOfAnyNumberAndOrder) {
  const vision::Interface model{{{"x", DType::F32, {1, 3, 64, 64}}}, {{"labels"}, {"boxes"}, {"scores"}}};
  const auto runner = [](const vision::Detections& rows) -> Runner {
    std::vector<float> boxes;
    std::vector<float> scores;
    std::vector<int64_t> labels;
    for (const Detection& d : rows) {
      boxes.insert(boxes.end(), {d.x1, d.y1, d.x2, d.y2});
      scores.push_back(d.score);
      labels.push_back(d.label);
    }
    const int64_t count = std::ssize(rows);
    return [=](auto&) {
      return std::vector{Tensor::from_integers({count}, labels), Tensor::from_floats({count, 4}, boxes),
                         Tensor::from_floats({count}, scores)};
    };
  };
  const Detection cat{0, 0, 20, 20, 0.8F, 1};
  const Detection dog{30, 30, 60, 60, 0.8F, 2};
  const Detection faint{5, 40, 9, 50, 0.01F, 2};
  const Gate gate(model, Samples::seeded(model.inputs), runner({cat, dog, faint}));
  EXPECT_EQ(gate.judge(runner({dog, cat, faint, faint})).reason, "");
  EXPECT_THAT(gate.judge(runner({cat, {34, 30, 64, 60, 0.8F, 2}, faint})).reason, HasSubstr("box shift"));
  EXPECT_FALSE(gate.judge(runner({cat, faint})).passed());
  EXPECT_FALSE(gate.judge(runner({})).passed());
}

TEST(AnchoredDetectorGate, SeesOneBoxMoveAmongThousands) {
  const vision::Interface model{{{"x", DType::F32, {1, 3, 320, 320}}}, {{"scores"}, {"boxes"}}};
  const auto runner = [](float shift) -> Runner {
    std::vector<float> boxes;
    std::vector<float> scores;
    for (int row = 0; row < 2000; ++row) {
      const float x = static_cast<float>(row) / 2500 + (row == 1500 ? shift / 320 : 0);
      const float score = row == 1500 ? 0.9F : 0.01F;
      boxes.insert(boxes.end(), {x, 0.5F, x + 0.05F, 0.55F});
      scores.insert(scores.end(), {1 - score, score});
    }
    return [=](auto&) {
      return std::vector{Tensor::from_floats({1, 2000, 2}, scores), Tensor::from_floats({1, 2000, 4}, boxes)};
    };
  };
  const Gate gate(model, Samples::seeded(model.inputs), runner(0));
  EXPECT_EQ(gate.judge(runner(0.2F)).reason, "");
  EXPECT_THAT(gate.judge(runner(4)).reason, HasSubstr("box shift"));
}

/// A model that gives its input back, changed element by element.
Verdict judge_change(const Shape& shape, const std::function<double(int64_t, double)>& change,
                     const GateOptions& options = {}) {
  const vision::Interface model{{{"x", DType::F32, shape}}, {{"y", DType::F32, shape}}};
  const Gate gate(model, Samples::seeded(model.inputs, 4), std::identity(), options);
  return gate.judge([&](const std::vector<Tensor>& inputs) {
    Tensor output(DType::F32, shape);
    for (int64_t i = 0; i < output.count(); ++i) output.set_real(i, change(i, inputs[0].real(i)));
    return std::vector{output};
  });
}

TEST(TensorGate, JudgesTheWholeAndItsParts) {
  EXPECT_TRUE(judge_change({2, 100}, [](int64_t, double x) { return x * 1.005; }).passed());
  EXPECT_THAT(judge_change({2, 100}, [](int64_t, double x) { return x * 1.05; }).reason, HasSubstr("relative error"));
  EXPECT_THAT(judge_change({200, 250}, [](int64_t i, double x) { return i == 7 ? x + 1 : x; }).reason,
              HasSubstr("y/peak"));
  EXPECT_THAT(judge_change({9}, [](int64_t i, double x) { return i == 3 ? INFINITY : x; }).reason,
              HasSubstr("element 3 of 'y' is inf"));
}

TEST(TensorGate, FaintProbabilitiesAreJudgedByTheirMeaning) {
  const vision::Interface model{{{"x", DType::F32, {1}}}, {{"y", DType::F32, {5000}}}};
  const auto map = [](double background, double spot) -> Runner {
    Tensor values = Tensor::filled(DType::F32, {5000}, background);
    values.set_real(7, spot);
    return [values](auto&) { return std::vector{values}; };
  };
  const Gate empty(model, Samples::seeded(model.inputs), map(1e-8, 1e-6));
  EXPECT_EQ(empty.judge(map(1.2e-8, 0)).reason, "");
  EXPECT_FALSE(empty.judge(map(1e-8, 0.05)).passed());
  EXPECT_FALSE(Gate(model, Samples::seeded(model.inputs), map(0, 0.1)).judge(map(0, 0.06)).passed());
}

TEST(TensorGate, BudgetsReplaceTheDefault) {
  const auto scaled = [](double factor) { return [factor](int64_t, double x) { return x * factor; }; };
  const auto first_wins = [](int64_t i, double x) { return i % 10 == 0 ? 2 : x; };
  EXPECT_TRUE(judge_change({8, 10}, scaled(1.05), {.min_top1 = 1}).passed());
  EXPECT_THAT(judge_change({8, 10}, scaled(0.6), {.min_top1 = 0.9}).reason, HasSubstr("size of the best scores"));
  EXPECT_THAT(judge_change({8, 10}, first_wins, {.min_top1 = 0.9}).reason, HasSubstr("top-1"));
  EXPECT_TRUE(judge_change({8, 10}, scaled(3), {.min_cosine = 0.999}).passed());
  EXPECT_THAT(judge_change({8, 10}, first_wins, {.min_cosine = 0.999}).reason, HasSubstr("cosine"));
  EXPECT_TRUE(judge_change({8}, scaled(1.05), {.max_relative_error = 0.06}).passed());
  EXPECT_TRUE(judge_change({8}, scaled(1.05), {.threshold = 0.06, .loss = Loss::LInf}).passed());
  EXPECT_FALSE(judge_change({8}, scaled(2), {.threshold = 1, .loss = Loss::L0}).passed());
  EXPECT_FALSE(judge_change({8}, scaled(1), {.threshold = 1, .metric = [](auto&, auto&) { return NAN; }}).passed());
  EXPECT_REFUSAL(judge_change({8}, scaled(1), {.max_map_drop = 0.01}), "needs a detector");
}

TEST(TensorGate, TheWorstExpectedOutputCounts) {
  const test::ScratchFolder folder;
  const auto file = [&](const std::string& name, float value) {
    write_file(folder / name, Tensor::from_floats({1}, {value}).bytes());
    return RawFiles{{"*", folder / name}};
  };
  const vision::Interface model{{{"x", DType::F32, {1}}}, {{"y", DType::F32, {1}}}};
  const Samples samples = Samples::open(model, {.raw = {file("a", 1), file("b", 2)}}).split().second;
  const Gate gate(model, samples, std::identity(),
                  {.threshold = 0.25, .loss = Loss::L1, .expected = {file("c", 1.5), file("d", 2)}});
  const Verdict verdict = gate.screen(std::identity(), 1);
  ASSERT_EQ(verdict.measures.size(), 1);
  EXPECT_EQ(verdict.measures[0].value, 0.5);
  EXPECT_FALSE(verdict.passed());
}

TEST(OutputStore, GivesBackWhatWentToDisk) {
  OutputStore store(100);
  for (uint64_t seed = 0; seed < 5; ++seed) store.add({test::random_tensor({20}, seed)});
  for (uint64_t seed = 5; seed-- > 0;) EXPECT_TRUE(test::close(store.get(seed)[0], test::random_tensor({20}, seed), 0));
}

}  // namespace
}  // namespace pn::accuracy
