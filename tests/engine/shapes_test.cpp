#include <gmock/gmock.h>

#include "engine/profiles.h"

namespace pn::engine {
namespace {

using importer::Declaration;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Declaration kImages{"images", DType::F32, true, {{-1, "batch"}, {3}, {-1, "side"}}};

Profile resolved(const char* min, const char* opt, const char* max, const char* run = "") {
  const NamedProfile named{parse_named_shapes(min, "a"), parse_named_shapes(opt, "b"), parse_named_shapes(max, "c")};
  return resolve_profiles({kImages}, {named}, parse_named_shapes(run, "shapes")).at(0);
}

TEST(Shapes, NamesEndAtTheLastColonOrAQuote) {
  EXPECT_EQ(parse_named_shapes("a:0:1x2,'b,c:1':scalar,d e:0", "shapes"),
            (NamedShapes{{"a:0", {1, 2}}, {"b,c:1", {}}, {"d e", {0}}}));
}

TEST(Shapes, MalformedOnesNameTheFlag) {
  for (const char* text : {"x", "x:", ":1", "x:1x", "x:-1", "x:1X2", "x:1,x:2", "x:1,,y:2", "x:99999999999999999999"}) {
    EXPECT_THAT([&] { parse_named_shapes(text, "minShapes"); }, ThrowsMessage<Error>(HasSubstr("--minShapes"))) << text;
  }
}

TEST(Shapes, AnExactNameOutranksAWildcard) {
  EXPECT_THAT(match_names({"in_a", "in_b", "other"}, {"in_*", "in_b"}), ElementsAre(0, 1, -1));
  EXPECT_THAT(match_names({"in_a", "in_b"}, {"in_b", "*"}), ElementsAre(1, 0));
  EXPECT_THAT([] { match_names({"aba"}, {"ab*ba"}); }, ThrowsMessage<Error>(HasSubstr("Choose from: 'aba'")));
}

TEST(Shapes, MissingBoundsAreCopiedAsTrtexecDoes) {
  const InputShapes small{{1, 3, 8}};
  const InputShapes large{{4, 3, 8}};
  EXPECT_EQ(resolved("images:1x3x8", "", "images:4x3x8").opt, large);
  EXPECT_EQ(resolved("", "images:1x3x8", "images:4x3x8").min, small);
  EXPECT_EQ(resolved("images:1x3x8", "images:4x3x8", "").max, large);
  EXPECT_EQ(resolved("images:1x3x8", "", "").max, small);
  EXPECT_EQ(resolved("", "", "", "*:4x3x8").min, large);
  EXPECT_EQ(resolved("", "", "").opt, (InputShapes{{1, 3, 1}}));
}

TEST(Shapes, ContradictionsAreRefused) {
  EXPECT_THAT([] { resolved("images:4x3x8", "images:1x3x8", ""); }, ThrowsMessage<Error>(HasSubstr("out of order")));
  EXPECT_THAT([] { resolved("", "images:1x4x8", ""); }, ThrowsMessage<Error>(HasSubstr("batch x 3 x side")));
  EXPECT_THAT([] { resolved("", "images:1x3", ""); }, ThrowsMessage<Error>(HasSubstr("cannot be 1x3")));
}

}  // namespace
}  // namespace pn::engine
