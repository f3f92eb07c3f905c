#include "api/affine_model.h"

namespace pacenote {
namespace {

using Library = AffineModel;
using testing::HasSubstr;

auto fails_with(const char* text) { return testing::ThrowsMessage<Error>(HasSubstr(text)); }

TEST_F(Library, AnEngineSurvivesItsFile) {
  const Engine built = build(model, batches(1));
  built.save(folder / "a.plan");
  const Engine loaded = Engine::load(folder / "a.plan");

  EXPECT_EQ(loaded.inputs().at(0).shape, (Shape{1, kIn}));
  EXPECT_EQ(loaded.outputs().at(0).name, "y");
  EXPECT_EQ(loaded.metadata().at("author"), "a test");
  EXPECT_TRUE(loaded.bytes() == built.bytes());
  EXPECT_EQ(values(Context(loaded).run({{"x", input(1, 3)}}).at("y")), expected(input(1, 3)));
}

TEST_F(Library, TheRecordedRouteBuildsTheSameBytes) {
  BuilderConfig config = batches(3);
  const Engine first = build(model, config);
  config.set_build_route(first.build_route());
  EXPECT_EQ(config.build_route(), first.build_route());
  EXPECT_TRUE(build(model, config).bytes() == first.bytes());
  EXPECT_THAT(config.all_build_routes(), HasSubstr("tuner_options"));
  EXPECT_THAT([&] { config.set_build_route("-precison=fp32"); }, fails_with("-precision"));
}

TEST_F(Library, EveryDamagedByteAndEveryCutIsRefused) {
  const std::string bytes = build(model, batches(2)).bytes();
  const size_t step = bytes.size() / 500 + 1;
  for (size_t i = 0; i < bytes.size(); i += i < 100 ? 1 : step) {
    std::string damaged = bytes;
    damaged[i] ^= 1;
    EXPECT_THROW(Engine::from_bytes(damaged), Error) << i;
    EXPECT_THROW(Engine::from_bytes(bytes.substr(0, i)), Error) << i;
  }
}

TEST_F(Library, AReturnedTensorIsNeverOverwritten) {
  Context context(build(model, batches(1)));
  const Tensor first = context.run({{"x", input(1, 1)}}).at("y");
  const Tensor second = context.run({{"x", input(1, 2)}}).at("y");
  ASSERT_NE(expected(input(1, 1)), expected(input(1, 2)));
  EXPECT_EQ(values(first), expected(input(1, 1)));
  EXPECT_EQ(values(second), expected(input(1, 2)));
}

TEST_F(Library, BoundMemoryIsReadOnEveryCall) {
  Context context(build(model, batches(4)));
  context.set_shapes({{"x", {3, kIn}}});
  const Tensor x = input(3, 0);
  const Tensor y(DataType::F32, context.outputs().at(0).shape);
  context.bind_input("x", x.data(), x.bytes());
  context.bind_output("y", y.data(), y.bytes());
  for (int seed = 1; seed < 4; ++seed) {
    std::ranges::copy(values(input(3, seed)), x.as<float>().begin());
    context.enqueue();
    context.synchronize();
    EXPECT_EQ(values(y), expected(x));
  }
  context.set_shapes({{"x", {4, kIn}}});
  EXPECT_THAT([&] { context.enqueue(); }, fails_with("'x' is not bound"));
}

TEST_F(Library, WrongInputsAreNamedAndLeaveTheContextUsable) {
  Context context(build(model, batches(2)));
  const Tensor x = input(1, 0);
  const Tensors misnamed{{"z", x}};
  const Tensors mistyped{{"x", Tensor(DataType::I32, {1, kIn})}};
  const Tensors too_large{{"x", input(3, 0)}};
  EXPECT_THAT([&] { context.run({}); }, fails_with("'x' is missing"));
  EXPECT_THAT([&] { context.run(misnamed); }, fails_with("Choose from: 'x'"));
  EXPECT_THAT([&] { context.run(mistyped); }, fails_with("must be fp32, not int32"));
  EXPECT_THAT([&] { context.run(too_large); }, fails_with("x: 1x8 to 2x8"));
  EXPECT_THAT([&] { context.bind_input("x", x.data(), 4); }, fails_with("takes 32 bytes, not 4"));
  EXPECT_THAT([&] { context.bind_input("x", nullptr, 32); }, fails_with("null"));
  EXPECT_EQ(values(context.run({{"x", x}}).at("y")), expected(x));
}

TEST_F(Library, AnyBatchOfAWideRangeRunsQuietly) {
  Context context(build(model, batches(1000)));
  std::string log;
  set_log_level(LogLevel::Verbose);
  set_log_sink([&](LogLevel /*level*/, std::string_view line) { log += line; });
  for (const int batch : {999, 1, 257, 1000, 5}) {
    EXPECT_EQ(values(context.run({{"x", input(batch, 1)}}).at("y")), expected(input(batch, 1)));
  }
  set_log_sink(nullptr);
  EXPECT_EQ(log, "");
}

TEST_F(Library, ALoadedEngineOutlivesAnOverwrittenFile) {
  build(model, batches(4)).save(folder / "a.plan");
  const Engine loaded = Engine::load(folder / "a.plan");
  const std::string bytes = loaded.bytes();
  std::ofstream(folder / "a.plan") << "rubbish";
  EXPECT_EQ(values(Context(loaded).run({{"x", input(3, 1)}}).at("y")), expected(input(3, 1)));
  EXPECT_TRUE(loaded.bytes() == bytes);
}

TEST_F(Library, AMetricOfTheCallersCanRefuseAnEngine) {
  BuilderConfig config;
  config.samples = {{{"x", input(2, 0)}}};
  config.accuracy.threshold = 1;
  config.accuracy.metric = [](const Tensors& outputs, const Tensors&) { return outputs.at("y").shape()[0]; };
  EXPECT_THAT([&] { build(model, config); }, fails_with("accuracy check failed"));
  config.accuracy.threshold = 3;
  EXPECT_EQ(build(model, config).inputs().at(0).shape, (Shape{2, kIn}));
}

TEST_F(Library, TuningSavesAWinnerThatRuns) {
  int reports = 0;
  const TuneResult result = tune(
      model, batches(1),
      {.max_trials = 4, .save_engine = folder / "best.plan", .on_progress = [&](const auto&) { return ++reports; }});
  EXPECT_GT(reports, 0);
  EXPECT_GT(result.best_ms, 0);
  EXPECT_TRUE(Engine::load(folder / "best.plan").bytes() == result.engine.bytes());
  EXPECT_EQ(values(Context(result.engine).run({{"x", input(1, 5)}}).at("y")), expected(input(1, 5)));
}

}  // namespace
}  // namespace pacenote
