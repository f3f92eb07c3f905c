#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <mutex>
#include <thread>

#include "base/fork.h"
#include "base/parallel.h"
#include "base/progress.h"

namespace pn {
namespace {

TEST(Fork, WaitsForALockSoThatTheChildFindsItsDataWhole) {
  ForkSafeMutex mutex;
  ForkSafeMutex inner;
  int halves = 0;
  std::latch is_inside(1);
  const std::jthread writer([&] {
    const std::lock_guard lock(mutex);
    ++halves;
    is_inside.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::jthread([&] {
      const std::lock_guard needed_meanwhile(inner);
      ++halves;
    }).join();
  });
  is_inside.wait();
  const pid_t child = fork();
  if (child == 0) {
    const std::lock_guard lock(mutex);
    _exit(halves);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 2);
}

TEST(Stop, ReachesEveryThreadOfAParallelLoopAndOnlyItsOwnWork) {
  std::stop_source source;
  std::atomic<int> done = 0;
  const auto count = [&] {
    parallel_for(1000, [&](int64_t /*index*/) {
      source.request_stop();
      ++done;
    });
  };
  EXPECT_THROW(until_stopped(source.get_token(), count), Error);
  EXPECT_LE(done.exchange(0), usable_cores());
  count();
  EXPECT_EQ(done, 1000);
}

}  // namespace
}  // namespace pn
