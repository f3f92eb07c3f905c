// Random numbers. Each is a hash of the seed, the node and the element's position, so every back end, route and
// precision draws the same ones, and the gate can compare a model with its engine.
#include <algorithm>
#include <bit>
#include <numbers>

#include "onnx/lowering/operator.h"
#include "onnx/optional_inputs.h"

namespace pn::importer {
namespace {

constexpr double kGoldenStep = 0x9e3779b9;

/// MurmurHash3's finaliser: each bit of a uint32 changes about half of the result's.
Val scrambled(Val x) {
  const auto folded = [](const Val& bits, int shift) {
    return apply(Fn::Xor, {bits, apply(Fn::ShiftRight, {bits, static_cast<double>(shift)})});
  };
  x = folded(x, 16) * double{0x85ebca6b};
  x = folded(x, 13) * double{0xc2b2ae35};
  return folded(x, 16);
}

/// In FP32, above 0 and below 1. A node's draws differ by `draw`.
Val uniform_numbers(const Call& call, const Sizes& shape, int draw) {
  if (!call[1]) unsupported("A random operator inside a Loop or a Scan");
  const auto own_seed = std::bit_cast<uint32_t>(static_cast<float>(call.real("seed", 0)));
  const auto stream = static_cast<double>(2 * call.integer(kRandomStream) + draw);
  const Val seed = cast(call[1], DType::U64);
  const Val low = scrambled(cast(seed & double{UINT32_MAX}, DType::U32) + kGoldenStep);
  const Val high = scrambled(low + cast(apply(Fn::ShiftRight, {seed, 32}), DType::U32) + static_cast<double>(own_seed));
  const Val key = scrambled(high + stream);
  // The key enters twice, or two calls would give one series at different offsets.
  const Val positions = cast(reshape(arange(shape.count()), shape), DType::U32);
  const Val bits = scrambled(apply(Fn::Xor, {scrambled(positions + key), scrambled(key + kGoldenStep)}));
  return (cast(apply(Fn::ShiftRight, {bits, 9}), DType::F32) + 0.5) * 0x1p-23;
}

Sizes drawn_shape(const Call& call) {
  if (call[0]) return call[0].shape();
  const Shape shape = call.integers("shape");
  require(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }), "a shape with no negative extent");
  return shape;
}

DType drawn_type(const Call& call) { return call.element("dtype", call[0] ? call[0].type() : DType::F32); }

Val lower_random_uniform(const Call& call) {
  const double low = call.real("low", 0);
  return cast(uniform_numbers(call, drawn_shape(call), 0) * (call.real("high", 1) - low) + low, drawn_type(call));
}

/// By Box and Muller's method.
Val lower_random_normal(const Call& call) {
  const Sizes shape = drawn_shape(call);
  const Val radius = apply(Fn::Sqrt, apply(Fn::Log, uniform_numbers(call, shape, 0)) * -2);
  const Val normal = radius * apply(Fn::Cos, (uniform_numbers(call, shape, 1) - 0.5) * (2 * std::numbers::pi));
  return cast(normal * call.real("scale", 1) + call.real("mean", 0), drawn_type(call));
}

Val lower_bernoulli(const Call& call) {
  return cast(uniform_numbers(call, call[0].shape(), 0) < cast(call[0], DType::F32), drawn_type(call));
}

constexpr const char* kOutsideLoops = "Not inside a Loop or a Scan";

const Family kRandom{"Random numbers",
                     {
                         {"Bernoulli", "dtype seed", lower_bernoulli, kOutsideLoops},
                         {"RandomNormal", "dtype mean scale seed shape", lower_random_normal, kOutsideLoops},
                         {"RandomNormalLike", "dtype mean scale seed", lower_random_normal, kOutsideLoops},
                         {"RandomUniform", "dtype high low seed shape", lower_random_uniform, kOutsideLoops},
                         {"RandomUniformLike", "dtype high low seed", lower_random_uniform, kOutsideLoops},
                     }};

}  // namespace
}  // namespace pn::importer
