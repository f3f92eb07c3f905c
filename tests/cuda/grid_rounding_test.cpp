// The Q/DQ pairs that quantisers put inside activations. Needs a GPU or the emulator.
#include <gmock/gmock.h>

#include <cmath>

#include "cuda/lower/code.h"
#include "cuda/stored_net.h"

namespace pn::cuda {
namespace {

struct Pair {
  DType type;
  float scale;
  int zero_point;
};

constexpr Pair kPairs[] = {{DType::U8, 0.30667F, 121}, {DType::U8, 1.0F / 255, 0}, {DType::U8, 3e-9F, 255},
                           {DType::I8, 0.0471F, -7},   {DType::I8, 0.25F, 0},      {DType::I8, 7e11F, -128}};

/// Each halfway point with its neighbours, also past the ends, and the numbers that are no numbers.
std::vector<float> hardest_inputs(float scale) {
  std::vector<float> inputs{NAN, INFINITY, -INFINITY, -0.0F, 3e38F, 1e-45F};
  for (int step = -258; step < 258; ++step) {
    const float tie = (static_cast<float>(step) + 0.5F) * scale;
    inputs.insert(inputs.end(), {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
  }
  return inputs;
}

TEST(GridRounding, IsExactAndGridsOfOneTypeShareAKernel) {
  if (const std::string reason = unavailable_reason(); !reason.empty()) GTEST_SKIP() << reason;
  const auto backend = find_backend("cuda").create({});
  std::vector<std::string> sources;
  for (const Pair& pair : kPairs) {
    const std::vector<float> numbers = hardest_inputs(pair.scale);
    const std::vector inputs{Tensor::from_floats({std::ssize(numbers)}, numbers)};
    Expr expr;
    const int32_t scale = expr.constant(pair.scale, DType::F32), zero = expr.constant(pair.zero_point, pair.type);
    expr.apply(Fn::Dequantize, expr.apply(Fn::Quantize, expr.input(0, DType::F32), scale, zero), scale, zero);
    test::Net net;
    net.output(net.add(op::Map{expr}, {net.input(inputs[0].shape())}));
    Choices choices;
    const auto plan = backend->lower(net, choices);
    const Tensor found = run_plan(*plan, plan->load(0)->create_session({}).get(), inputs, {})[0];
    const Tensor wanted = reference::evaluate(net, inputs)[0];
    for (int64_t i = 0; i < wanted.count(); ++i) ASSERT_EQ(found.real(i), wanted.real(i)) << numbers[i];
    sources.push_back(program_of(*plan).kernels[0].source);
  }
  EXPECT_EQ(sources[0], sources[1]);
  EXPECT_EQ(sources[3], sources[4]);
}

TEST(GridRounding, NoApproximationComesBeforeOne) {
  Expr expr;
  const int32_t before = expr.apply(Fn::Silu, expr.input(0, DType::F32));
  const int32_t scale = expr.constant(0.1, DType::F32), zero = expr.constant(0, DType::I8);
  expr.apply(Fn::Gelu, expr.apply(Fn::Dequantize, expr.apply(Fn::Quantize, before, scale, zero), scale, zero));
  Code code;
  write_expr(code, expr, {"x"}, true, [](double number) { return literal(number, DType::F32); });
  EXPECT_THAT(code.text(), ::testing::HasSubstr("fn::silu("));
  EXPECT_THAT(code.text(), ::testing::HasSubstr("fn::rough_gelu("));
}

}  // namespace
}  // namespace pn::cuda
