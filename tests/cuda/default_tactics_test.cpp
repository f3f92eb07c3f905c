// Layers that have a fast kernel must get it by default: the ones of last resort are tens of times slower. Needs no
// GPU.
#include <gmock/gmock.h>

#include "backend/backend.h"
#include "precision/precision.h"
#include "support/blocks.h"

namespace pn::cuda {
namespace {

using precision::Mode;
using ::testing::ElementsAre;

class DefaultTactics : public ::testing::Test, public test::Net {
 protected:
  /// As an earlier layer leaves it.
  ValueId features(Shape shape) {
    const int64_t channels = std::exchange(shape[1], 16);
    return relu(conv(input(shape), {.channels = channels}));
  }

  ValueId attention(const Shape& shape) {
    const auto heads = [&] { return matmul(input(shape), weights({shape[3], shape[3]}, -0.1, 0.1)); };
    return add(op::Attention{0.1}, {heads(), heads(), heads()});
  }

  /// The families of the steps that compute the node behind `layer`, for sm_90.
  std::vector<std::string> families(ValueId layer, ValueId result, Mode mode = Mode::Fp16) {
    const std::string name = nodes[Uses(*this).producer(layer)].name = "layer";
    output(result);
    const auto backend = find_backend("cuda").create({.architecture = "sm_90"});
    Choices choices;
    backend->optimize(*this, choices);
    precision::assign(*this, choices, {mode, backend->target().fast_types});
    const auto plan = backend->lower(*this, choices);
    std::vector<std::string> found;
    for (const StepInfo& step : plan->steps()) {
      names_.push_back(step.tactic);
      all_.push_back(step.tactic.substr(0, step.tactic.find('.')));
      if (step.name.starts_with(name)) found.push_back(all_.back());
    }
    return found;
  }
  std::vector<std::string> families(ValueId layer, Mode mode = Mode::Fp16) { return families(layer, layer, mode); }

  std::vector<std::string> all_, names_;
};

TEST_F(DefaultTactics, Volume) {
  EXPECT_THAT(families(conv(features({1, 32, 16, 32, 32}), {.channels = 32, .kernel = 3})), ElementsAre("wgmma"));
}

TEST_F(DefaultTactics, QuantizedAttentionIsOneKernelWithNoCopies) {
  families(quantized_attention(*this, input({1, 128, 64})), Mode::Int8);
  EXPECT_THAT(all_, ::testing::Contains("flash3"));
  EXPECT_THAT(all_, ::testing::Not(::testing::Contains("copy")));
}

TEST_F(DefaultTactics, GroupsOf24) {
  EXPECT_THAT(families(conv(features({16, 120, 28, 28}), {.channels = 120, .kernel = 3, .groups = 5})),
              ElementsAre("wgmma"));
}

TEST_F(DefaultTactics, PatchEmbedding) {
  EXPECT_THAT(families(conv(input({16, 3, 224, 224}), {.channels = 384, .kernel = 16, .stride = 16, .pad = 0})),
              ElementsAre("wgmma"));
}

TEST_F(DefaultTactics, GroupNormTakesItsScaleAndActivationAlong) {
  const Shape shape{1, 320, 64, 64};
  const ValueId normal = add(op::Normalize{2}, {reshape(features(shape), {1, 32, 40960})});
  const ValueId active = silu(times(reshape(normal, shape), weights({320, 1, 1})));
  EXPECT_THAT(families(normal, conv(active, {.channels = 320, .kernel = 3})), ElementsAre("pixels", "pixels"));
  EXPECT_EQ(all_.size(), 4);
}

TEST_F(DefaultTactics, SmallMapsShareAKernel) {
  const ValueId x = input({9600, 1}), y = input({9600, 1}), pixels = input({9600, 32});
  const ValueId left = sigmoid(times(x, y)), top = sigmoid(minus(y, x)), corner = times(left, top);
  const ValueId sum = plus(plus(times(pixels, left), times(pixels, top)), times(pixels, corner));
  families(sum);
  EXPECT_THAT(all_, ElementsAre("elementwise3", "elementwise"));
}

TEST_F(DefaultTactics, SqueezeAndExcitationIsOneKernel) {
  const ValueId x = features({16, 336, 14, 14}), pooled = add(op::Reduce{op::Combine::Mean, {2, 3}}, {x});
  const ValueId gates = sigmoid(conv(relu(conv(pooled, {.channels = 84})), {.channels = 336}));
  EXPECT_THAT(families(pooled, conv(times(x, gates), {.channels = 336})), ElementsAre("squeeze4"));
}

TEST_F(DefaultTactics, NarrowFeedForwardIsOneKernel) {
  const ValueId x = linear(input({50000, 16}), 96), normal = add(op::Normalize{1}, {x});
  families(normal, plus(x, linear(gelu(linear(normal, 384)), 96)));
  EXPECT_THAT(all_.back(), ::testing::StartsWith("mlp"));
}

TEST_F(DefaultTactics, DilatedSiblingsShareTheGpu) {
  const ValueId x = features({1, 1024, 64, 64});
  std::vector<ValueId> branches;
  for (const int64_t dilation : {6, 12, 18})
    branches.push_back(conv(x, {.channels = 256, .kernel = 3, .dilation = dilation}));
  families(conv(concat(branches), {.channels = 16}));
  EXPECT_THAT(names_, ::testing::Contains(::testing::EndsWith("s3")).Times(3));
}

TEST_F(DefaultTactics, LongAttention) { EXPECT_THAT(families(attention({1, 6, 1500, 64})), ElementsAre("flashgroup")); }

TEST_F(DefaultTactics, OneWideHead) { EXPECT_THAT(families(attention({1, 1, 1024, 512})), ElementsAre("flashgroup")); }

TEST_F(DefaultTactics, AttentionInFp32) {
  EXPECT_THAT(families(attention({1, 6, 512, 64}), Mode::Fp32), ElementsAre("tiled", "rows", "tiled"));
}

}  // namespace
}  // namespace pn::cuda
