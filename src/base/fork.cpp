#include "base/fork.h"

#include <pthread.h>

#include <chrono>
#include <thread>

#include "base/error.h"

namespace pn {
namespace {

constexpr std::chrono::seconds kForkPatience(5);
constexpr int kOneFork = 1 << 20;

std::atomic<int> generation = 1;
/// The locks that are held, plus kOneFork for each fork under way.
std::atomic<int> lock_census = 0;
thread_local int locks_held_here = 0;

/// A holder may be waiting for threads that need other locks, so the door closes only once nobody is inside.
void enter_locked_work() {
  int census = lock_census;
  do {
    for (; census > 0 && census % kOneFork == 0; census = lock_census) std::this_thread::yield();
  } while (!lock_census.compare_exchange_weak(census, census + 1));
  ++locks_held_here;
}

void leave_locked_work() {
  --locks_held_here;
  --lock_census;
}

void before_fork() {
  lock_census += kOneFork;
  const auto deadline = std::chrono::steady_clock::now() + kForkPatience;
  while (lock_census % kOneFork > locks_held_here && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void after_fork_in_child() {
  ++generation;
  lock_census = locks_held_here;
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(
    before_fork, [] { lock_census -= kOneFork; }, after_fork_in_child);

}  // namespace

int fork_generation() { return generation; }

void ForkSafeMutex::lock() {
  while (true) {
    enter_locked_work();
    int holder = 0;
    if (holder_.compare_exchange_strong(holder, generation)) return;
    leave_locked_work();
    if (holder != generation) {
      fail("This process was forked while another thread was using Pacenote. Fork earlier, or spawn new processes.");
    }
    holder_.wait(holder);
  }
}

void ForkSafeMutex::unlock() {
  holder_ = 0;
  holder_.notify_one();
  leave_locked_work();
}

}  // namespace pn
