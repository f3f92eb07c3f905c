// With -confine_nan=on, a NaN reaches only the results that the model itself makes NaN.
#include <cmath>

#include "flow/flow.h"
#include "reference/evaluate.h"
#include "verify/harness.h"
#include "verify/sessions.h"

namespace pn::test {
namespace {

/// How many results are NaN that the reference has as numbers, after one in the middle of the first input.
int64_t stray_nans(const Case& model, Backend& backend, const char* route) {
  flow::Program program = flow::cut(model, backend);
  Choices choices(Route::parse(route));
  flow::optimize(program, backend, choices);
  const bool is_gpu = backend.name() == "cuda";
  precision::Calibration calibration(precision::CalibrationData{1, [&](size_t) { return model.sample(1); }});
  flow::assign_precision(
      program, choices,
      {is_gpu ? precision::Mode::Fp16 : precision::Mode::Fp32, backend.target().fast_types, &calibration});
  std::vector<Tensor> inputs = model.sample(1);
  inputs[0].set_real(inputs[0].count() / 2 + 77, NAN);
  const auto session = flow::lower(program, backend, choices)->load(0)->create_session({});
  const Tensor result = run_session(*session, program, {inputs, {}})[0];
  const Tensor truth = reference::evaluate(model, inputs)[0];
  int64_t strays = 0;
  for (int64_t i = 0; i < truth.count(); ++i)
    strays += std::isnan(result.real(i)) && !std::isnan(truth.real(i)) ? 1 : 0;
  return strays;
}

class ConfinedNan : public ::testing::TestWithParam<const char*> {};

TEST_P(ConfinedNan, ReachesNoNeighbour) {
  const BackendEntry& entry = find_backend(GetParam());
  if (const std::string obstacle = entry.unavailable(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  const std::unique_ptr<Backend> backend = entry.create({});
  const std::pair<int64_t, ConvShape> layers[] = {{32, {.channels = 32, .kernel = 3}},
                                                  {3, {.channels = 16, .kernel = 3, .stride = 2}},
                                                  {32, {.channels = 32, .kernel = 3, .groups = 32}},
                                                  {32, {.channels = 32, .kernel = 3, .groups = 4}}};
  int64_t by_default = 0;
  for (const auto& [channels, form] : layers) {
    Case model;
    model.output(model.conv(model.input({1, channels, 24, 24}), form));
    EXPECT_EQ(stray_nans(model, *backend, "-confine_nan=on"), 0) << channels << " channels in " << form.groups;
    by_default += stray_nans(model, *backend, "");
  }
  EXPECT_GT(by_default, 0) << "Nothing spreads, so these layers prove nothing.";
}

INSTANTIATE_TEST_SUITE_P(Backends, ConfinedNan, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace pn::test
