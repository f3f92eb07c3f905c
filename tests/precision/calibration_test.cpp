#include <gmock/gmock.h>
#include <unistd.h>

#include <numeric>

#include "base/files.h"
#include "base/hash.h"
#include "precision/taps.h"
#include "precision/typed.h"

namespace pn::test {
namespace {

class CalibrationCache : public ::testing::Test {
 protected:
  CalibrationCache() {
    setenv("PACENOTE_CACHE", folder_.c_str(), 1);
    net_.output(net_.relu(net_.conv(net_.input({1, 2, 3, 3}), {.channels = 2})));
  }
  ~CalibrationCache() override {
    unsetenv("PACENOTE_CACHE");
    fs::remove_all(folder_);
  }

  precision::Calibration open(const std::string& key, size_t count = 3) {
    const auto load = [this](size_t i) {
      ++loads_;
      return random_inputs(net_, i);
    };
    return precision::Calibration({count, load, key});
  }
  /// Whether measuring reads any sample.
  bool runs(precision::Calibration calibration) {
    loads_ = 0;
    EXPECT_NE(calibration.measure(net_).back(), nullptr);
    return loads_ > 0;
  }
  std::string bytes_after(size_t count) {
    precision::Calibration calibration = open("", count);
    calibration.measure(net_);
    Writer writer;
    calibration.write(writer);
    return writer.take();
  }

  const fs::path folder_ = fs::temp_directory_path() / fmt::format("pacenote-calibration-{}", getpid());
  Net net_;
  int loads_ = 0;
};

TEST(Calibration, ALargeModelsSummariesMatchItsWholeValues) {
  Net net;
  const Size length = net.open(1, 1 << 20, 1 << 20);
  const ValueId x = net.input({2, 17, length}), flat = net.reshape(net.relu(x), {34, length});
  net.output(flat);
  const precision::Taps taps(net, {x, flat});
  for (const SizedPort& port : taps.graph().sized_outputs()) EXPECT_LE(port.shape.count().typical(), 1 << 16);

  Tensor sample = random_tensor({2, 17, 3000}, 1, -3, 5);
  sample.set_real(4000, 40);
  const std::vector<Tensor> outputs = reference::evaluate(taps.graph(), {sample});
  precision::Statistics whole, summed, rectified;
  whole.add(sample);
  taps.add(0, outputs, summed);
  taps.add(1, outputs, rectified);
  EXPECT_EQ(std::tie(summed.lowest, summed.highest, summed.reach, summed.channel_count),
            std::tie(whole.lowest, whole.highest, whole.reach, whole.channel_count));
  EXPECT_THAT(summed.channel_sums, ::testing::Pointwise(::testing::DoubleNear(0.05), whole.channel_sums));
  EXPECT_EQ(std::accumulate(summed.histogram.begin(), summed.histogram.end(), int64_t{0}), outputs[0].count());
  EXPECT_EQ(std::pair(rectified.lowest, rectified.highest), std::pair(0.0F, 40.0F));
}

TEST(Calibration, TakesSamplesOfEveryShapeThatTheGraphDoes) {
  Net net;
  const ValueId x = net.input({1, net.open(1, 9), 16});
  const ValueId halved = net.slice(net.linear(x, 16), 1, 0, ceil_div(net.sizes(x)[1], 2), 2);
  const ValueId last = net.matmul(halved, net.weights({16, 16}));
  const NodeId layer = std::ssize(net.nodes) - 1;
  net.output(last);
  const Shape lengths{10, 2, 9};
  precision::Calibration calibration({lengths.size(), [&](size_t i) {
                                        return std::vector{Tensor::filled(DType::F32, {1, lengths[i], 16}, lengths[i])};
                                      }});
  const precision::Statistics& input = *calibration.measure(net)[x];
  EXPECT_EQ(input.lowest, 2);
  EXPECT_EQ(input.highest, 9);
  EXPECT_TRUE(input.channel_sums.empty());
  const auto negate = [](Graph& graph, Node& node) { node.inputs[0] = graph.apply(Fn::Neg, {node.inputs[0]}); };
  EXPECT_GT(calibration.harm(net, {last}, {{"negated", layer}}, negate)[0], 1);
}

TEST_F(CalibrationCache, IsKeyedByContent) {
  EXPECT_TRUE(runs(open("a")));
  EXPECT_FALSE(runs(open("a")));
  EXPECT_TRUE(runs(open("b")));
}

TEST_F(CalibrationCache, ADamagedFileIsMeasuredAgain) {
  runs(open("a"));
  const fs::path path = fs::directory_iterator(folder_ / "calibration")->path();
  std::string flipped = read_file(path);
  flipped[flipped.size() / 2] ^= 1;
  for (const std::string& damaged : {flipped, flipped.substr(0, 20), std::string()}) {
    write_file(path, damaged);
    EXPECT_TRUE(runs(open("a")));
    EXPECT_FALSE(runs(open("a")));
  }
}

TEST_F(CalibrationCache, AFolderThatCannotBeWrittenIsNoError) {
  write_file(folder_, "a file");
  EXPECT_TRUE(runs(open("a")));
}

TEST_F(CalibrationCache, StatisticsDoNotGrowWithTheSamples) {
  EXPECT_EQ(bytes_after(8).size(), bytes_after(1000).size());
}

TEST_F(CalibrationCache, StoredStatisticsNeedNoSamples) {
  std::string bytes = bytes_after(3);
  Reader reader(bytes);
  EXPECT_FALSE(runs(precision::Calibration::read(reader)));
  bytes[0] = 2;
  Reader newer(bytes);
  EXPECT_THAT([&] { precision::Calibration::read(newer); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("format 2")));
}

TEST_F(CalibrationCache, OtherShapesGetWhatIsKnown) {
  precision::Calibration calibration = open("");
  calibration.measure(net_);
  Net larger;
  const ValueId known = larger.relu(larger.conv(larger.input({2, 2, 5, 5}), {.channels = 2}));
  larger.output(larger.sigmoid(known));
  EXPECT_NE(calibration.measure(larger)[known], nullptr);
  EXPECT_EQ(calibration.measure(larger).back(), nullptr);
}

TEST_F(CalibrationCache, Version1StaysReadable) {
  fs::create_directories(folder_ / "calibration");
  fs::copy_file("tests/precision/calibration-v1.cache", folder_ / "calibration" / sha256("fixture"));
  precision::Calibration calibration({0, {}, "fixture"});
  Net net;
  net.output(net.input({1, 2, 1}));
  const precision::Statistics* statistics = calibration.measure(net)[0];
  ASSERT_NE(statistics, nullptr);
  EXPECT_EQ(statistics->lowest, -1.5);
  EXPECT_EQ(statistics->highest, 3);
  EXPECT_THAT(statistics->channel_sums, ::testing::ElementsAre(-1.5, 3));
  EXPECT_THAT(calibration.harm(net, {0}, {{"uint8 layer"}}, {}), ::testing::ElementsAre(0.25));
}

TEST(Harm, IsTheErrorOfTheWholeModelThoughOnlyItsEndRuns) {
  Net net;
  const ValueId x = net.input({2, 6, 8});
  const ValueId early = net.matmul(x, net.weights({8, 8}));
  const ValueId middle = net.relu(net.matmul(net.plus(x, early), net.weights({8, 8})));
  const ValueId late = net.matmul(net.plus(middle, x), net.weights({8, 4}));
  net.output(early);
  net.output(late);
  const auto halve_input = [](Graph& graph, Node& layer) {
    layer.inputs[0] = graph.apply(Fn::Mul, {layer.inputs[0], graph.add_constant(Tensor::from_floats({}, {0.5}))});
  };
  const std::vector<precision::Calibration::Trial> trials{{"first", 0}, {"second", 2}, {"third", 5}};
  const std::vector<double> harms = calibrated(net).harm(net, {early, late}, trials, halve_input);
  for (size_t i = 0; i < trials.size(); ++i) {
    Graph damaged = net;
    halve_input(damaged, damaged.nodes[trials[i].layer]);
    damaged.tidy();
    const std::vector<Tensor> got = reference::evaluate(damaged, random_inputs(net, 10));
    const std::vector<Tensor> want = reference::evaluate(net, random_inputs(net, 10));
    double expected = 0;
    for (size_t output = 0; output < want.size(); ++output) {
      double errors = 0, sum = 0, squares = 0;
      for (int64_t j = 0; j < want[output].count(); ++j) {
        errors += std::pow(got[output].real(j) - want[output].real(j), 2);
        sum += want[output].real(j);
        squares += std::pow(want[output].real(j), 2);
      }
      expected += errors / (squares - sum * sum / want[output].count());
    }
    EXPECT_NEAR(harms[i], expected, 1e-5) << trials[i].name;
  }
}

TEST(Statistics, GrowWithoutLosingCounts) {
  precision::Statistics statistics;
  statistics.add(Tensor::from_floats({1, 2, 2}, {0.5, 0.5, -0.25, 0.75}));
  statistics.add(Tensor::from_floats({1, 2, 2}, {100, 0.5, 1, 1}));
  EXPECT_EQ(statistics.lowest, -0.25);
  EXPECT_EQ(statistics.highest, 100);
  EXPECT_EQ(statistics.reach, 128);
  EXPECT_EQ(statistics.histogram[precision::Statistics::kBins / 2 + 4], 3);
  EXPECT_THAT(statistics.channel_sums, ::testing::ElementsAre(101.5, 2.5));
}

}  // namespace
}  // namespace pn::test
