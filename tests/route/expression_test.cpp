#include "route/expression.h"

#include <gmock/gmock.h>

namespace pn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const KnobDatabase kKnobs{"1",
                          {{"-fuse", {"on", "off"}, "on"},
                           {"-gemm:tile", {"16", "32", "64"}, "64", "", "", true},
                           {"-arena", {}, "256", "", "int32_t"}}};

std::vector<std::string> single_changes(std::string_view text) {
  const Expression expression = Expression::parse(text, kKnobs);
  std::vector<std::string> routes;
  for (const Point& point : expression.single_changes()) routes.push_back(expression.route(point).text());
  return routes;
}

std::string refusal(std::string_view text) {
  try {
    Expression::parse(text, kKnobs);
  } catch (const ExpressionError& error) {
    return fmt::format("{}: {}", error.kind(), error.what());
  }
  return "accepted";
}

TEST(Expression, ScansFromTheDefaultEvenIfTheListOmitsIt) {
  EXPECT_THAT(single_changes("-fuse=[on|off] -arena=8 -gemm:tile=[16|32]"),
              ElementsAre("-fuse=on -arena=8 -gemm:tile=64", "-fuse=on -arena=8 -gemm:tile=16",
                          "-fuse=on -arena=8 -gemm:tile=32", "-fuse=off -arena=8 -gemm:tile=64"));
}

TEST(Expression, ASiteStartsWithNoOverride) {
  EXPECT_THAT(single_changes("-fuse=on -gemm:tile@stem=[8x8|4x4]"),
              ElementsAre("-fuse=on", "-fuse=on -gemm:tile@stem=8x8", "-fuse=on -gemm:tile@stem=4x4"));
  EXPECT_THAT(refusal("-fuse@stem=off"), HasSubstr("unknown-knob"));
}

TEST(Expression, CountsAndIndexesPast64Bits) {
  std::string text;
  for (int term = 0; term < 70; ++term) text += "-fuse=[on|off] ";
  const Expression expression = Expression::parse(text, kKnobs);
  EXPECT_EQ(expression.combination_count(), "1180591620717411303424");
  Point expected(70);
  expected[5] = 1;
  EXPECT_EQ(expression.combination("18446744073709551616"), expected);
  EXPECT_EQ(expression.combination("1180591620717411303424"), std::nullopt);
}

TEST(Expression, EverythingLeavesPinnedAndUnboundedKnobsAlone) {
  EXPECT_EQ(Expression::everything(kKnobs, Route::parse("-fuse=off")).text(), "-fuse=off -gemm:tile=[16|32|64]");
}

TEST(Expression, MistakesNameTheirRemedy) {
  EXPECT_THAT(refusal("-fuze=[on|off]"), HasSubstr("Did you mean '-fuse'?"));
  EXPECT_THAT(refusal("-tile=16"), HasSubstr("Did you mean '-gemm:tile'?"));
  EXPECT_THAT(refusal("-gemm:tile=[16|48]"), HasSubstr("'48'. Choose from: 16, 32, 64."));
  EXPECT_THAT(refusal("-arena=[1|2]"), HasSubstr("list-on-unbounded-knob"));
  EXPECT_THAT(refusal("-fuse=maybe -nope=1"), HasSubstr("bad-fixed-value"));
}

TEST(RouteFile, IsReadAsPeopleWriteIt) {
  EXPECT_EQ(
      expression_in_file(
          "\xEF\xBB\xBF# tiles [first\r\n\r\n-fuse=[on|off]\t-arena = -5 # why\r-gemm:tile=[\n  16 # small\n| 32]#x"),
      "-fuse=[on|off] -arena=-5 -gemm:tile=[ 16 | 32]");
  EXPECT_EQ(expression_in_file("-arena=\n-fuse=on\xC2\xA0-arena=a#b"), "-arena= -fuse=on -arena=a#b");
  EXPECT_THROW(expression_in_file(std::string("\xFF\xFE-\0f\0", 6)), Error);
}

TEST(KnobDatabase, SurvivesItsOwnJsonAmongLogLines) {
  EXPECT_EQ(KnobDatabase::parse("&&&& RUNNING {x}\n" + kKnobs.json() + "\n&&&& PASSED").knobs, kKnobs.knobs);
  EXPECT_THROW(KnobDatabase::parse(R"({"tuner_options": [{"help": "no option"}]})"), Error);
}

}  // namespace
}  // namespace pn
