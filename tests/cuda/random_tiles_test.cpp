// Layers of seeded random shapes on the tensor cores.
#include "cuda/stored_net.h"

namespace pn::cuda {
namespace {

/// PACENOTE_TEST_SEEDS sets how many.
class TensorCoreRandom : public ::testing::TestWithParam<int> {
 protected:
  test::Random random_{static_cast<uint64_t>(GetParam())};
  int64_t one_of(const Shape& values) { return values[random_.integer(0, std::ssize(values) - 1)]; }
};

TEST_P(TensorCoreRandom, GroupsAndVolumes) {
  const int64_t axes = random_.integer(1, 3);
  const int64_t groups = axes == 3 && random_.chance(0.6) ? 1 : random_.integer(2, 5);
  const int64_t depth = one_of({8, 9, 12, 20, 24, 40, 72});
  Shape input{random_.integer(1, 2), groups * depth};
  Shape filter{groups * one_of({1, 6, 8, 24, 28, 48}), depth};
  op::Conv conv{.groups = groups};
  for (int64_t axis = 0; axis < axes; ++axis) {
    filter.push_back(random_.integer(1, 3));
    conv.window.strides.push_back(random_.integer(1, 2));
    conv.window.dilations.push_back(one_of({1, 1, 2}));
    conv.window.pad_before.push_back(random_.integer(0, 2));
    conv.window.pad_after.push_back(random_.integer(0, 2));
    input.push_back((filter.back() - 1) * conv.window.dilations.back() + one_of({1, 2, 5, axis + 1 == axes ? 14 : 8}));
  }
  const DType type = std::array{DType::F16, DType::BF16, DType::F32, DType::I8, DType::U8}[random_.integer(0, 4)];
  StoredNet net(type);
  Shape wider = input;
  wider[1] += 16;
  const ValueId x = net.alike(net.slice(net.activation(wider), 1, one_of({0, 3, 16}), input[1]));
  const double reach = std::sqrt(3.0 * filter[0] / element_count(filter));
  const ValueId sums =
      net.narrow_weights(net.add(conv, {x, net.weights(filter, -reach, reach), net.weights({filter[0]})}));
  Shape per_channel(input.size() - 1, 1);
  per_channel[0] = filter[0];
  net.finish(sums, per_channel, net.activation(Sizes(net.sizes(sums))));
  SCOPED_TRACE(net.text());
  net.check(groups == 1 && random_.chance(0.3) ? "gemm" : "wgmma");
}

TEST_P(TensorCoreRandom, Attention) {
  StoredNet net(random_.chance(0.7) ? DType::F16 : DType::BF16);
  const int64_t batch = random_.integer(1, 2);
  const int64_t heads = random_.integer(1, 3);
  const int64_t queries = one_of({1, 17, 64, 65, 200, 263});
  const int64_t keys = one_of({1, 15, 64, 129, 194, 333, 512});
  const int64_t depth = one_of({1, 8, 24, 33, 64, 72, 136});
  const auto operand = [&](int64_t length, int64_t size) {
    const ValueId tokens = net.alike(net.transpose(net.tokens({1, batch, length, heads, size}), {0, 1, 3, 2, 4}));
    return net.alike(net.reshape(tokens, {batch, heads, length, size}));
  };
  std::vector inputs{operand(queries, depth), operand(keys, depth), operand(keys, one_of({3, 16, 40, 64, 100, 130}))};
  if (random_.chance(0.6)) {
    Tensor mask(DType::F32, {one_of({1, batch}), one_of({1, heads}), one_of({1, queries}), one_of({1, keys, keys})});
    const int64_t width = mask.shape()[3];
    for (int64_t row = 0; row < mask.count(); row += width) {
      const int64_t seen = random_.integer(width / 2, width / 2 + width / 8) + 1;
      for (int64_t key = seen; key < width; ++key) mask.set_real(row + key, key == seen ? 2 : -INFINITY);
    }
    inputs.push_back(net.add_constant(mask));
  }
  net.output(net.add(op::Attention{random_.chance(0.8) ? 0.4 : -0.4}, inputs));
  net.name_layer();
  SCOPED_TRACE(net.text());
  net.check("flashgroup");
}

const char* const kSeeds = std::getenv("PACENOTE_TEST_SEEDS");
INSTANTIATE_TEST_SUITE_P(, TensorCoreRandom, ::testing::Range(0, kSeeds != nullptr ? std::atoi(kSeeds) : 4));

}  // namespace
}  // namespace pn::cuda
