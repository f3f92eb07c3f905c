// Counts this program's calls of operator new, to show that a run makes none.
#include <atomic>
#include <cstdlib>

#include "cpu/harness.h"

namespace {

std::atomic<int64_t> allocation_count = 0;

}  // namespace

// The sanitizers bring their own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t bytes) {
  ++allocation_count;
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace pn::test {
namespace {

TEST(CpuSession, ARunAllocatesNothing) {
  Net net;
  ValueId x = net.silu(net.conv(net.input({1, 3, 24, 24}), {.channels = 32, .kernel = 3}));
  x = net.conv(net.conv(x, {.channels = 32, .kernel = 3}), {.channels = 32, .kernel = 3, .groups = 32});
  x = net.add(op::Upsample{{1, 1, 2, 2}}, {net.pool(x, op::Combine::Max, 3, 4)});
  x = net.add(op::Normalize{3}, {net.softmax(net.add(op::Attention{1}, {x, x, x}))});
  const ValueId top = net.add(op::TopK{3, 4}, {net.matmul(x, x)});
  net.output(net.mean_of_last(net.add(op::GatherElements{3}, {x, top + 1})));
  const auto session = cpu_plan(net)->load(0)->create_session({});
  if (allocation_count == 0) GTEST_SKIP() << "A sanitizer has replaced operator new.";
  const int64_t before = allocation_count;
  session->enqueue(nullptr);
  session->synchronize(nullptr);
  EXPECT_EQ(allocation_count, before);
}

TEST(CpuSession, NewSizesBelowTheLargestSoFarAllocateNothing) {
  Net net;
  ValueId x =
      net.relu(net.conv(net.input({1, 8, net.open(1, 16, 16), net.open(1, 16, 16)}), {.channels = 8, .kernel = 5}));
  x = net.transpose(net.pool(x, op::Combine::Max, 3), {0, 2, 3, 1});
  net.output(net.softmax(net.add(op::Attention{1}, {x, x, x})));
  const auto session = cpu_plan(net)->load(0)->create_session({});
  if (allocation_count == 0) GTEST_SKIP() << "A sanitizer has replaced operator new.";
  const int64_t before = allocation_count;
  for (int64_t side = 1; side < 16; ++side) {
    session->set_sizes(std::array{side, 16 - side});
    session->enqueue(nullptr);
    session->synchronize(nullptr);
  }
  EXPECT_EQ(allocation_count, before);
}

}  // namespace
}  // namespace pn::test
