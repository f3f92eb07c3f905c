// Needs NVRTC but no GPU: every kind of kernel must compile for every supported architecture.
#include <gmock/gmock.h>

#include <set>

#include "backend/backend.h"
#include "precision/calibration.h"
#include "precision/precision.h"
#include "verify/harness.h"

namespace pn::test {
namespace {

std::string kind_of(const std::string& tactic) { return tactic.substr(0, tactic.find_first_of(".0123456789")); }

class Architecture : public ::testing::TestWithParam<const char*> {};

TEST_P(Architecture, KernelsCompile) {
  std::unique_ptr<Backend> backend;
  try {
    backend = find_backend("cuda").create({.architecture = GetParam()});
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const std::pair<const char*, precision::Mode> builds[] = {
      {"Block.ImageAttention", precision::Mode::Fp16},
      {"Conv.ThreeByThree", precision::Mode::Int8},
      {"Pixels.GroupNorms", precision::Mode::Fp16},
      {"OpenBlock.Encoder", precision::Mode::Fp16},
      {"OpenRecurrent.WideAndStacked", precision::Mode::Fp32},
      {"OpenPickBoxes.WithTies", precision::Mode::Fp32},
      {"Conv.Alone", precision::Mode::Fp32},
      {"Thin.Codes", precision::Mode::Fp16},
      {"Thin.LongSums", precision::Mode::Fp16},
      {"Cache.UpdatesAnywhere", precision::Mode::Fp32},
      {"OpenCache.KeysFromAnEncoder", precision::Mode::Fp32},
      {"Conv.Stem", precision::Mode::Fp16},
      {"Block.SeparableWithSqueezeAndExcite", precision::Mode::Fp16},
      {"Block.PoolingPyramid", precision::Mode::Fp16},
      {"Attention.OddHeads", precision::Mode::Fp32},
      {"OpenMatMul.EveryExtent", precision::Mode::Fp16},
      {"Accumulate.BothWays", precision::Mode::Fp32},
      {"Positions.ShortAndLong", precision::Mode::Fp32},
      {"Suppress.TwoImages", precision::Mode::Fp32},
      {"TopK.DetectorSized", precision::Mode::Fp32}};
  std::set<std::string> kinds;
  for (const auto& [name, mode] : builds) {
    Case model;
    all_cases().at(name)(model);
    precision::Calibration calibration(precision::CalibrationData{1, [&](size_t) { return model.sample(1); }});
    Graph graph = model;
    Choices choices;
    backend->optimize(graph, choices);
    precision::assign(graph, choices, {mode, backend->target().fast_types, &calibration});
    const auto compile = [&](Choices& with) {
      for (const auto plan = backend->lower(graph, with); const StepInfo& step : plan->steps())
        kinds.insert(kind_of(step.tactic));
    };
    compile(choices);
    for (const Site& site : choices.sites()) {
      for (const std::string& tactic : site.values) {
        if (!site.option.starts_with("-cuda:tactic@") || kinds.contains(kind_of(tactic))) continue;
        Choices other(Route::parse(site.option + "=" + tactic));
        compile(other);
      }
    }
  }
  EXPECT_THAT(kinds,
              ::testing::IsSupersetOf({"attention", "chain", "direct", "copy",   "boxes",   "positions", "recurrent",
                                       "flash",     "gemm",  "lines",  "pixels", "pyramid", "rows",      "stem",
                                       "suppress",  "tiled", "topk",   "thin",   "append",  "decode",    "squeeze"}));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Architecture,
                         ::testing::Values("sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace pn::test
