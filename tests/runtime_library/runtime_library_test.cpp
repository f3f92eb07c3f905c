#include <gmock/gmock.h>
#include <pacenote/engine.h>
#include <pacenote/error.h>

namespace pacenote {
namespace {

TEST(RuntimeLibrary, RunsOneModelAlikeFromBothFormats) {
  Tensor x(DataType::F32, {1, 4, 8, 8});
  for (size_t i = 0; i < x.count(); ++i) x.as<float>()[i] = static_cast<float>(i % 7) - 3;
  const auto run = [&](const char* path) {
    const Tensor y = Context(Engine::load(path)).run({{"x:0", x}}).at("y");
    return std::vector(y.as<float>().begin(), y.as<float>().end());
  };
  const std::vector<float> first = run("tests/cli/fixtures/format1_fixed.plan");
  EXPECT_THAT(first, testing::Contains(testing::Gt(1)));
  EXPECT_THAT(run("tests/cli/fixtures/format2.plan"), testing::Pointwise(testing::FloatNear(1e-3), first));
}

TEST(RuntimeLibrary, SaysWhatADynamicEngineOfFormatOneNeeds) {
  EXPECT_THAT([] { Engine::load("tests/cli/fixtures/format1.plan"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("pacenote::pacenote")));
}

}  // namespace
}  // namespace pacenote
