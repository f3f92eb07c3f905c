// Needs NVRTC but no GPU: the kernels of a few cases must compile for every supported architecture.
#include "backend/backend.h"
#include "precision/calibration.h"
#include "precision/precision.h"
#include "verify/harness.h"

namespace pn::test {
namespace {

class Architecture : public ::testing::TestWithParam<const char*> {};

TEST_P(Architecture, KernelsCompile) {
  std::unique_ptr<Backend> backend;
  try {
    backend = find_backend("cuda").create({.architecture = GetParam()});
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const std::pair<const char*, precision::Mode> builds[] = {{"Block.ImageAttention", precision::Mode::Fp16},
                                                            {"Conv.ThreeByThree", precision::Mode::Int8},
                                                            {"Pixels.GroupNorms", precision::Mode::Fp16},
                                                            {"OpenBlock.Encoder", precision::Mode::Fp16},
                                                            {"OpenRecurrent.WideAndStacked", precision::Mode::Fp32},
                                                            {"OpenPickBoxes.WithTies", precision::Mode::Fp32},
                                                            {"Conv.Alone", precision::Mode::Fp32},
                                                            {"TopK.DetectorSized", precision::Mode::Fp32}};
  for (const auto& [name, mode] : builds) {
    Case model;
    all_cases().at(name)(model);
    precision::Calibration calibration(precision::CalibrationData{1, [&](size_t) { return model.sample(1); }});
    Graph graph = model;
    Choices choices;
    backend->optimize(graph, choices);
    precision::assign(graph, choices, {mode, backend->target().fast_types, &calibration});
    EXPECT_FALSE(backend->lower(graph, choices)->steps().empty()) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, Architecture, ::testing::Values("sm_75", "sm_80", "sm_87", "sm_89", "sm_90", "sm_120"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace pn::test
