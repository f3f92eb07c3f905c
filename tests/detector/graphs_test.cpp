// The device's pre- and post-processing must equal the host's.
#include "detector/graphs.h"

#include "base/parallel_copy.h"
#include "detector/packing.h"
#include "reference/evaluate.h"
#include "support/tensors.h"

namespace pn::detector {
namespace {

TEST(PreprocessingGraph, EqualsTheHostForAnyFrame) {
  test::Random random(3);
  const std::array fits{"fit:letterbox", "yolox", "fit:stretch", "imagenet"};
  for (int trial = 0; trial < 120; ++trial) {
    vision::Preprocessing how{.width = 12,
                              .height = 9,
                              .channels = random.chance(0.7) ? 3 : 1,
                              .batch = 2,
                              .channels_last = random.chance(0.3)};
    how.apply(fits[trial % fits.size()]);
    const Port port{"x", random.chance(0.8) ? DType::F32 : DType::F16,
                    how.channels_last ? Shape{2, 9, 12, how.channels} : Shape{2, how.channels, 9, 12}};
    Tensor expected(port.type, port.shape);
    Tensor pixels(DType::U8, {2 * Packing::capacity(how)});
    Tensor table(DType::I32, {2, Packing::kFields, Packing::table_length(how)});
    for (int slot = 0; slot < 2; ++slot) {
      const auto side = [&] { return static_cast<int>(random.integer(1, random.chance(0.5) ? 14 : 150)); };
      vision::Frame frame{.width = side(), .height = side(), .bgr = random.chance(0.5)};
      frame.row_bytes = frame.width * 3 + random.integer(0, 5);
      const Tensor source = test::random_tensor({frame.height * frame.row_bytes}, random.bits(), 0, 255, DType::U8);
      frame.pixels = source.as<uint8_t>().data();
      how.write(frame, expected, slot);

      const Packing packing(how, frame, slot);
      ASSERT_LE(packing.rows() * packing.row_bytes(), Packing::capacity(how));
      packing.pack(frame, 0, packing.rows(), pixels.data() + slot * Packing::capacity(how));
      std::memcpy(table.data() + slot * table.byte_size() / 2, packing.table().data(), table.byte_size() / 2);
    }
    ASSERT_TRUE(test::close(reference::evaluate(preprocessing_graph(how, port), {pixels, table})[0], expected, 0))
        << trial;
  }
}

TEST(DecodingGraph, EqualsTheHostForEveryHead) {
  using vision::HeadKind;
  for (const HeadKind kind : {HeadKind::Classic, HeadKind::YoloV5, HeadKind::YoloX}) {
    const vision::Head head{.kind = kind, .rows = 1344, .classes = 3, .extras = 2, .width = 256, .height = 256};
    const Port port{"y", DType::F32,
                    kind == HeadKind::Classic ? Shape{2, head.fields(), 1344} : Shape{2, 1344, head.fields()}};
    const Tensor output = test::random_tensor(port.shape, 5, 0, kind == HeadKind::YoloX ? 2 : 1);
    const vision::DecodeOptions options{.min_score = kind == HeadKind::YoloX    ? 0.9F
                                                     : kind == HeadKind::YoloV5 ? 0.3F
                                                                                : 0.7F,
                                        .max_overlap = 0.25F,
                                        .max_detections = 2000};
    const Tensor rows = reference::evaluate(decoding_graph(head, port, options.max_overlap), {output})[0];
    for (int64_t slot = 0; slot < 2; ++slot) {
      const vision::Detections expected = head.decode(output, slot, options);
      const vision::Detections actual = vision::Head{.rows = rows.shape()[1]}.decode(rows, slot, options);
      ASSERT_FALSE(is_cut_short(head, rows, slot, actual.size(), options));
      EXPECT_TRUE(is_cut_short(head, rows, slot, actual.size(), {.min_score = 0.01F, .max_detections = 2000}));
      ASSERT_EQ(actual.size(), expected.size());
      EXPECT_GT(expected.size(), 20);
      EXPECT_LT(expected.size(), head.candidates(output, slot, options.min_score, head.rows).size());
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_EQ(actual[i].label, expected[i].label);
        EXPECT_FLOAT_EQ(actual[i].score, expected[i].score);
        EXPECT_GT(overlap(actual[i], expected[i]), 0.999);
      }
    }
  }
}

TEST(ParallelCopier, SendsOnlyFinishedRowsAndSurvivesAFailure) {
  constexpr int64_t kRowBytes = 50'000;
  ParallelCopier copier(2);
  EXPECT_THROW(copier.run(
                   90, kRowBytes, [](int64_t, int64_t) {}, [](int64_t, int64_t) { fail("refused"); }),
               Error);
  for (int rows = 0; rows < 300; ++rows) {
    if (rows % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));  // The helpers doze off.
    std::vector<int> copies(rows);
    int64_t sent = 0;
    copier.run(
        rows, kRowBytes,
        [&](int64_t first, int64_t end) {
          while (first < end) ++copies[first++];
        },
        [&](int64_t first, int64_t end) {
          EXPECT_EQ(first, sent);
          for (; sent < end; ++sent) EXPECT_EQ(copies[sent], 1);
        });
    EXPECT_EQ(sent, rows);
  }
}

TEST(Rhythm, ForeseesOneBeatOrTwo) {
  const auto at = [](int ms) { return Rhythm::Time() + std::chrono::milliseconds(ms); };
  for (const std::vector<int>& times : {std::vector{100, 133, 166, 199, 232}, {100, 105, 133, 138, 166}}) {
    Rhythm rhythm;
    rhythm.beat(at(times[0]));
    rhythm.beat(at(times[1]));
    EXPECT_EQ(rhythm.beat(at(times[2])), at(times[3]));
    EXPECT_EQ(rhythm.beat(at(times[3])), at(times[4]));
  }
}

}  // namespace
}  // namespace pn::detector
