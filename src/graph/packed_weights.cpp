#include "graph/packed_weights.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"

namespace pn {
namespace {

constexpr int64_t kRoundedBlock = 32;

PackedWeights blank(op::PackedMatMul form, int64_t depth, int64_t columns, DType type) {
  const int64_t blocks = ceil_div(depth, form.block);
  return {form, Tensor(type, {columns, blocks}), Tensor(DType::U8, {columns, blocks * form.block * form.bits / 8}),
          Tensor(DType::U8, {columns, blocks})};
}

/// Where there is none yet.
void set_code(PackedWeights& packed, int64_t column, int64_t row, int64_t code) {
  const int64_t bit = row * packed.form.bits;
  packed.codes.data()[column * packed.codes.shape()[1] + bit / 8] |= static_cast<std::byte>(code << bit % 8);
}

void drop_usual_zeros(PackedWeights& packed) {
  const auto is_usual = [&](uint8_t zero) { return zero == 1 << (packed.form.bits - 1); };
  if (packed.zeros && std::ranges::all_of(packed.zeros->as<uint8_t>(), is_usual)) packed.zeros.reset();
}

}  // namespace

bool PackedWeights::suits(int64_t depth, int64_t bits, int64_t block) {
  return depth > 0 && depth % 32 == 0 && (bits == 4 || bits == 8) && block > 0 && (block == 16 || block % 32 == 0);
}

PackedWeights PackedWeights::of_steps(op::PackedMatMul form, const Tensor& steps, const Tensor& scales,
                                      const std::optional<Tensor>& zeros) {
  const int64_t depth = steps.shape()[0];
  const int64_t columns = steps.shape()[1];
  const int64_t shift = steps.type() == DType::I8 ? 1 << (form.bits - 1) : 0;
  PackedWeights packed = blank(form, depth, columns, scales.type());
  const int64_t blocks = packed.scales.shape()[1];
  parallel_for(columns, [&](int64_t column) {
    for (int64_t row = 0; row < depth; ++row) {
      set_code(packed, column, row, steps.integer(row * columns + column) + shift);
    }
    for (int64_t block = 0; block < blocks; ++block) {
      packed.scales.set_real(column * blocks + block, scales.real(block * columns + column));
      packed.zeros->set_integer(column * blocks + block,
                                (zeros ? zeros->integer(block * columns + column) : 0) + shift);
    }
  });
  drop_usual_zeros(packed);
  return packed;
}

PackedWeights PackedWeights::rounded(const Tensor& weights, int64_t bits) {
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const int64_t blocks = depth / kRoundedBlock;
  const auto top = static_cast<float>((1 << bits) - 1);
  PackedWeights packed = blank({bits, kRoundedBlock}, depth, columns, weights.type());
  const Tensor exact = weights.converted(DType::F32);
  const std::span<const float> all = exact.as<float>();
  parallel_for(blocks, [&](int64_t block) {
    for (int64_t column = 0; column < columns; ++column) {
      std::array<float, kRoundedBlock> numbers{};
      for (int64_t i = 0; i < kRoundedBlock; ++i) numbers[i] = all[(block * kRoundedBlock + i) * columns + column];
      const float high = std::max(std::ranges::max(numbers), 0.0F);
      const float low = std::min(std::ranges::min(numbers), 0.0F);
      // With 8 bits, a zero of its own would gain less than it costs to read.
      const int64_t place = column * blocks + block;
      packed.scales.set_real(place, bits == 8 ? std::max(high, -low) / 127 : (high - low) / top);
      const auto step = static_cast<float>(packed.scales.real(place));
      const auto steps_in = [&](float number) { return step > 0 ? std::nearbyint(number / step) : 0; };
      const float zero = bits == 8 ? 128 : std::fmin(steps_in(-low), top);
      packed.zeros->set_real(place, zero);
      for (int64_t i = 0; i < kRoundedBlock; ++i) {
        set_code(packed, column, block * kRoundedBlock + i,
                 static_cast<int64_t>(std::fmax(0.0F, std::fmin(steps_in(numbers[i]) + zero, top))));
      }
    }
  });
  drop_usual_zeros(packed);
  return packed;
}

std::vector<Tensor> PackedWeights::operands() const {
  std::vector all{scales, codes};
  if (zeros) all.push_back(*zeros);
  return all;
}

Tensor PackedWeights::numbers(int64_t depth) const {
  const int64_t columns = scales.shape()[0];
  const Tensor steps = scales.converted(DType::F32);
  Tensor weights(DType::F32, {depth, columns});
  const std::span<float> to = weights.as<float>();
  parallel_for(depth, [&](int64_t row) {
    const int64_t bit = row * form.bits;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t place = column * scales.shape()[1] + row / form.block;
      const int code = codes.as<uint8_t>()[column * codes.shape()[1] + bit / 8] >> bit % 8 & ((1 << form.bits) - 1);
      const int zero = zeros ? zeros->as<uint8_t>()[place] : 1 << (form.bits - 1);
      to[row * columns + column] = static_cast<float>(code - zero) * steps.as<float>()[place];
    }
  });
  return weights;
}

}  // namespace pn
