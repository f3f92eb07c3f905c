#include <malloc.h>

#include <atomic>
#include <thread>

#include "api/affine_model.h"

namespace pacenote {
namespace {

using Endurance = AffineModel;

int64_t allocated_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST_F(Endurance, FourThreadsRunWhileAFifthLoads) {
  constexpr int kCalls = 10000;
  const std::string bytes = build(model, batches(20)).bytes();
  const Engine shared = Engine::from_bytes(bytes);
  std::atomic<int> right = 0;
  std::atomic<int> loads = 0;
  {
    const std::jthread loader([&](const std::stop_token& stop) {
      do {
        const Tensor x = input(1, loads++);
        EXPECT_EQ(values(Context(Engine::from_bytes(bytes)).run({{"x", x}}).at("y")), expected(x));
      } while (!stop.stop_requested());
    });
    std::array<std::jthread, 4> callers;
    for (int thread = 0; thread < callers.size(); ++thread) {
      callers[thread] = std::jthread([&, thread] {
        Context context(shared);
        for (int call = 0; call < kCalls; ++call) {
          const Tensor x = input(1 + (thread + call / 100) % 6, thread * kCalls + call);
          right += values(context.run({{"x", x}}).at("y")) == expected(x);
        }
      });
    }
  }
  EXPECT_EQ(right, 4 * kCalls);
}

TEST_F(Endurance, MemoryIsFlatOverAMillionCalls) {
  Context context(build(model, batches(1)));
  const Tensors inputs{{"x", input(1, 0)}};
  const auto call = [&](int times) {
    for (int i = 0; i < times; ++i) context.run(inputs);
  };
  call(1000);
  const int64_t before = allocated_bytes();
  call(1'000'000);
  EXPECT_LT(allocated_bytes() - before, 64 << 10);
}

TEST_F(Endurance, MemoryIsBoundedOverManyShapes) {
  BuilderConfig config = batches(1000);
  config.backend = "cpu";
  Context context(build(model, config));
  const auto visit = [&](int first, int last) {
    for (int batch = first; batch > last; --batch) context.run({{"x", input(batch, 0)}});
  };
  visit(999, 950);
  const int64_t before = allocated_bytes();
  visit(950, 750);
  EXPECT_LT(allocated_bytes() - before, 256 << 10);
}

}  // namespace
}  // namespace pacenote
