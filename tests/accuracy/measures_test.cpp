// What can hide an error from the gate, and what can make a right engine look wrong.
#include <numeric>

#include "accuracy/gate.h"
#include "support/tensors.h"

namespace pn::accuracy {
namespace {

/// An output's element, from its sample's number, its position and a normally distributed number.
using Formula = std::function<double(int64_t sample, int64_t position, double noise)>;

Runner output_of(const Shape& shape, DType type, const Formula& formula) {
  return [=](const std::vector<Tensor>& inputs) {
    const int64_t sample = inputs[0].integer(0);
    test::Random random(sample + 1);
    Tensor output(type, shape);
    for (int64_t i = 0; i < output.count(); ++i) {
      const double radius = std::sqrt(-2 * std::log(random.real(1e-9, 1)));
      output.set_real(i, formula(sample, i, radius * std::cos(random.real(0, 6.283))));
    }
    return std::vector{output};
  };
}

Verdict verdict_on(const Shape& shape, const Formula& truth, const Formula& engine, DType type = DType::F32,
                   int64_t samples = 8) {
  const vision::Interface model{{{"number", DType::I64, {1}}}, {{"y", type, shape}}};
  std::vector<int64_t> numbers(samples);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Samples numbered = Samples::open(model, {.given = {{Tensor::from_integers({samples, 1}, numbers)}}});
  return Gate(model, numbered, output_of(shape, type, truth)).judge(output_of(shape, type, engine));
}

TEST(Sound, IsJudgedByItsSpectrogram) {
  const auto tone = [](int64_t i, double pitch = 0.11, double drift = 0) {
    const auto time = static_cast<double>(i);
    return 0.4 * std::sin(time * pitch + drift * time / 16000) + 0.1 * std::sin(time * 0.83);
  };
  const auto passes = [&](const std::string& name, const std::function<double(int64_t, double)>& engine,
                          int64_t known_length = 16000) {
    const Shape shape{1, 16000};
    const vision::Interface model{{{"number", DType::I64, {1}}}, {{name, DType::F32, {1, known_length}}}};
    const Gate gate(model, Samples::seeded(model.inputs),
                    output_of(shape, DType::F32, [&](int64_t, int64_t i, double) { return tone(i); }));
    return gate.judge(output_of(shape, DType::F32, [&](int64_t, int64_t i, double x) { return engine(i, x); }))
        .passed();
  };
  const auto drifting = [&](int64_t i, double) { return tone(i, 0.11, 2); };
  EXPECT_TRUE(passes("waveform", drifting));
  EXPECT_FALSE(passes("features", drifting));
  EXPECT_TRUE(passes("output", drifting, 0));
  EXPECT_FALSE(passes(
      "output", [&](int64_t i, double) { return tone(i, 0.115); }, 0));
  EXPECT_FALSE(passes("waveform", [&](int64_t i, double) { return tone(i, 0.115); }));
  EXPECT_FALSE(passes("waveform", [&](int64_t i, double) { return 0.8 * tone(i); }));
  EXPECT_FALSE(passes("waveform", [&](int64_t i, double noise) { return tone(i) + 0.05 * noise; }));
  EXPECT_FALSE(passes("waveform", [&](int64_t i, double) { return i / 100 == 70 ? 0 : tone(i); }));
}

TEST(Sound, ThatRoundingChangesIsLeftUnjudgedOnlyInFp32) {
  const auto tone = [](double volume) {
    return output_of({1, 16000}, DType::F32,
                     [=](int64_t, int64_t i, double) { return volume * std::sin(0.11 * double(i)); });
  };
  const vision::Interface model{{{"number", DType::I64, {1}}}, {{"waveform", DType::F32, {1, 16000}}}};
  const auto verdict = [&](double nudged, bool is_fp32) {
    GateOptions options;
    options.engine_is_fp32 = is_fp32;
    options.nudged_model = [&] { return tone(nudged); };
    return Gate(model, Samples::seeded(model.inputs), tone(0.5), options).judge(tone(0.2));
  };
  const Verdict unjudged = verdict(0.4, true);
  EXPECT_TRUE(unjudged.passed());
  EXPECT_NE(unjudged.kept.find("NOT checked"), std::string::npos);
  EXPECT_FALSE(verdict(0.4, false).passed());
  EXPECT_FALSE(verdict(0.48, true).passed());
}

struct Hiding {
  std::string name;
  Shape shape;
  /// Puts a signal, of about the size 1, where it is hard to see.
  Formula hide;
  std::function<bool(int64_t sample, int64_t position)> is_damaged = [](int64_t, int64_t) { return true; };
};

std::vector<Hiding> hidings() {
  return {
      {"one masked class", {1, 10}, [](int64_t, int64_t i, double x) { return x - (i == 0 ? 1e4 : 0); }},
      {"most classes masked, by sample",
       {1, 200},
       [](int64_t s, int64_t i, double x) { return (i + s) % 40 ? -1e9 : x; }},
      {"a loud channel",
       {1, 4, 9, 9},
       [](int64_t, int64_t i, double x) { return i < 81 ? 1e3 * x : x; },
       [](int64_t, int64_t i) { return i >= 81; }},
      {"a score beside boxes",
       {1, 5},
       [](int64_t, int64_t i, double x) { return i < 4 ? 300 + 50 * x : x; },
       [](int64_t, int64_t i) { return i == 4; }},
      {"a loud sample",
       {1, 4, 16},
       [](int64_t s, int64_t, double x) { return s == 3 ? 1e4 * x : x; },
       [](int64_t s, int64_t) { return s != 3; }},
      {"a loud sample of one value",
       {1},
       [](int64_t s, int64_t, double x) { return s == 3 ? 1e4 * x : x; },
       [](int64_t s, int64_t) { return s != 3; }},
      {"a quiet sample",
       {1, 64},
       [](int64_t s, int64_t, double x) { return s == 3 ? x : 200 * x; },
       [](int64_t s, int64_t) { return s == 3; }},
      {"a loud batch entry",
       {4, 32},
       [](int64_t, int64_t i, double x) { return i < 32 ? 1e4 * x : x; },
       [](int64_t, int64_t i) { return i >= 96; }},
      {"an offset", {1, 16}, [](int64_t, int64_t, double x) { return 1e4 + x; }},
      {"a small rate", {1, 1}, [](int64_t, int64_t, double x) { return 5e-4 + 1e-4 * x; }},
      {"a tiny output", {1, 8}, [](int64_t, int64_t, double x) { return 1e-12 * x; }},
      {"faint probabilities", {1, 500}, [](int64_t, int64_t i, double x) { return i == 0 ? 0.9 : std::exp(x - 9); }},
      {"the last row",
       {1, 1, 4000, 8},
       [](int64_t, int64_t i, double x) { return i < 31992 ? x : x / 8; },
       [](int64_t, int64_t i) { return i >= 31992; }},
  };
}

TEST(NumberMeasures, NothingHidesAWrongSignalAndRoundingPasses) {
  for (const Hiding& hiding : hidings()) {
    const Formula wrong = [&](int64_t s, int64_t i, double x) {
      return hiding.hide(s, i, hiding.is_damaged(s, i) ? -x : x);
    };
    const Formula rounded = [&](int64_t s, int64_t i, double x) {
      return hiding.hide(s, i, x + 0.002 * std::sin(1e4 * x));
    };
    EXPECT_FALSE(verdict_on(hiding.shape, hiding.hide, wrong).passed()) << hiding.name;
    const Verdict close = verdict_on(hiding.shape, hiding.hide, rounded);
    EXPECT_EQ(close.reason, "") << hiding.name;
    EXPECT_THAT(close.doubts, ::testing::IsEmpty()) << hiding.name;
  }
}

TEST(NumberMeasures, ValuesThatAreSmallByChanceOrByReluDoNotFailHalfPrecision) {
  const auto noisy = [](double x) { return x + 0.001 * std::sin(1e4 * x); };
  for (const Shape& shape : std::vector<Shape>{{1}, {1, 2}, {3, 2}, {1, 2048}}) {
    const int64_t samples = shape.back() < 10 ? 300 : 2;
    for (const double floor : {-1e9, 0.0}) {
      const Verdict verdict = verdict_on(
          shape, [&](int64_t, int64_t, double x) { return std::max(x, floor); },
          [&](int64_t, int64_t, double x) { return std::max(noisy(x), floor); }, DType::F32, samples);
      EXPECT_EQ(verdict.reason, "") << shape_text(shape) << " from " << floor;
    }
  }
}

TEST(LabelMeasures, ARareLabelCountsAsMuchAsACommonOne) {
  for (const DType type : {DType::Bool, DType::U8, DType::I64, DType::F32}) {
    const auto mask = [](double level) { return [level](int64_t, int64_t, double x) { return x > level ? 1 : 0; }; };
    EXPECT_EQ(verdict_on({1, 60, 60}, mask(2.8), mask(2.81), type).reason, "") << name_of(type);
    EXPECT_THAT(verdict_on({1, 60, 60}, mask(2.8), mask(9), type).reason, ::testing::HasSubstr("worst label"));
  }
  const auto classes = [](int64_t, int64_t i, double) { return i % 7; };
  const auto one_wrong = [](int64_t s, int64_t i, double) { return (i + (s == 5 ? 1 : 0)) % 7; };
  EXPECT_THAT(verdict_on({64}, classes, one_wrong, DType::I32, 200).reason, ::testing::HasSubstr("worst sample"));
}

TEST(BlindSpots, AreSaid) {
  for (const auto& [value, words] :
       {std::pair{double{NAN}, "only NaN"}, {0.0, "only zeros"}, {6.0, "only the value 6"}}) {
    const auto constant = [value = value](int64_t, int64_t, double) { return value; };
    const Verdict verdict = verdict_on({2, 8}, constant, constant);
    EXPECT_THAT(verdict.doubts, ::testing::ElementsAre(::testing::HasSubstr(words)));
    EXPECT_THAT(verdict.kept, ::testing::HasSubstr("NOT"));
  }
  const auto zero = [](int64_t, int64_t, double) { return 0; };
  EXPECT_TRUE(verdict_on({8}, zero, [](int64_t, int64_t, double x) { return 1e-8 * x; }).passed());
  EXPECT_FALSE(verdict_on({8}, zero, [](int64_t, int64_t, double x) { return 1e-3 * x; }).passed());
}

/// The mean of a vector less its mean, summed in `Sum`.
template <class Sum>
std::vector<Tensor> drift(const std::vector<Tensor>& inputs) {
  const auto values = inputs[0].as<float>();
  const auto mean = static_cast<float>(std::accumulate(values.begin(), values.end(), Sum{0}) / values.size());
  Sum sum = 0;
  for (const float value : values) sum += (value - mean) * 1.7F;
  return {Tensor::from_floats({1}, {static_cast<float>(sum / values.size())})};
}

TEST(Rounding, IsMeasuredAndExcusesNoMoreThanItself) {
  const vision::Interface model{{{"x", DType::F32, {256}}}, {{"drift", DType::F32, {1}}}};
  const Gate gate(model, Samples::seeded(model.inputs, 8), drift<double>);
  const Verdict verdict = gate.judge(drift<float>);
  EXPECT_EQ(verdict.reason, "");
  EXPECT_THAT(verdict.doubts, ::testing::ElementsAre(::testing::HasSubstr("own rounding")));
  EXPECT_FALSE(gate.judge([](auto&) { return std::vector{Tensor::from_floats({1}, {1e-3F})}; }).passed());
}

TEST(Rounding, MayTipAValueThatLiesAtAThreshold) {
  const vision::Interface model{{{"x", DType::F32, {6}}}, {{"y", DType::F32, {6}}}};
  const auto above = [](double level) -> Runner {
    return [level](const std::vector<Tensor>& inputs) {
      Tensor kept(DType::F32, {6});
      for (int64_t i = 0; i < 6; ++i) kept.set_real(i, inputs[0].real(i) > level ? inputs[0].real(i) : 0);
      return std::vector{kept};
    };
  };
  const Samples sample = Samples::open(model, {.given = {{Tensor::from_floats({6}, {0.1, 0.5, 0.7, 0.9, 0.45, 0.2})}}});
  const Gate gate(model, sample, above(0.5));
  EXPECT_EQ(gate.judge(above(0.4999999)).reason, "");
  EXPECT_FALSE(Gate(model, sample, above(0.46)).judge(above(0.44)).passed());
}

}  // namespace
}  // namespace pn::accuracy
