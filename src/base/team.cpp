#include "base/team.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <mutex>

#include "base/error.h"

namespace pn {
namespace {

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value, const timespec* limit = nullptr) {
  syscall(SYS_futex, &word, operation, value, limit, nullptr, 0);
}

/// Never destroyed: at exit, another thread may still be running an inference.
struct IdleTeams {
  std::mutex mutex;
  std::vector<Team*> teams;
};

IdleTeams& idle_teams() {
  static IdleTeams* idle = [] {
    pthread_atfork(nullptr, nullptr, [] { idle = new IdleTeams; });  // A child has none of its parent's threads.
    return new IdleTeams;
  }();
  return *idle;
}

}  // namespace

Team::Team(int size, Wake wake) : shares_(size), wake_(wake) {
  helpers_.reserve(size - 1);
  try {
    for (int member = 1; member < size; ++member) helpers_.emplace_back([this, member] { help(member); });
  } catch (const std::system_error&) {  // The system allows no more threads: the others take these shares.
  }
}

Team::~Team() {
  stopping_ = true;
  ++jobs_;
  futex(jobs_, FUTEX_WAKE_PRIVATE, INT_MAX);
  for (std::thread& helper : helpers_) helper.join();
}

void Team::run(int64_t tasks, Task task, const void* context) {
  if (tasks <= 1 || size() == 1) {
    for (int64_t i = 0; i < tasks; ++i) task(context, i, 0, i == 0);
    return;
  }
  PN_CHECK(tasks <= UINT32_MAX);
  task_ = task;
  context_ = context;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto boundary = [&](int member) { return static_cast<uint64_t>((tasks * member + size() - 1) / size()); };
  for (int member = 0; member < size(); ++member) {
    shares_[member].range.store(boundary(member) | boundary(member + 1) << 32, std::memory_order_release);
  }
  ++jobs_;
  if (sleepers_ > 0) futex(jobs_, FUTEX_WAKE_PRIVATE, wake_ == Wake::InTurn ? 1 : INT_MAX);
  work(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0; spins = std::min(spins + 1, 1 << 20)) {
    spins < 2000 ? spin_pause() : std::this_thread::yield();  // The helper may be waiting for this very core.
  }
}

// A job cannot end while a member holds one of its tasks, so task_ and context_ are read only after a claim.
void Team::work(int member) {
  int64_t done = 0;
  for (int i = 0; i < size(); ++i) {
    std::atomic<uint64_t>& share = shares_[(member + i) % size()].range;
    uint64_t range = share.load(std::memory_order_relaxed);
    while (static_cast<uint32_t>(range) < range >> 32) {
      const uint64_t rest = i == 0 ? range + 1 : range - (uint64_t{1} << 32);
      if (!share.compare_exchange_weak(range, rest, std::memory_order_acquire)) continue;
      task_(context_, i == 0 ? static_cast<uint32_t>(range) : static_cast<int64_t>(rest >> 32), member, done++ == 0);
      range = rest;
    }
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
}

void Team::rest(uint32_t seen, Clock::time_point idle_since) {
  const std::chrono::microseconds patience(patience_.load(std::memory_order_relaxed));
  const Clock::time_point now = Clock::now();
  const std::chrono::nanoseconds until_due = due_.load(std::memory_order_relaxed) - now;
  if (now - idle_since < patience || std::chrono::abs(until_due) < patience) return;
  const std::chrono::nanoseconds nap = until_due - patience;
  const timespec limit{nap / std::chrono::seconds(1), (nap % std::chrono::seconds(1)).count()};
  ++sleepers_;
  futex(jobs_, FUTEX_WAIT_PRIVATE, seen, nap.count() >= 0 ? &limit : nullptr);
  if (--sleepers_ > 0 && wake_ == Wake::InTurn && jobs_ != seen) futex(jobs_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void Team::help(int member) {
  for (uint32_t seen = 0; !stopping_; work(member)) {
    Clock::time_point idle_since;
    for (int64_t spins = 1; jobs_.load(std::memory_order_acquire) == seen; ++spins) {
      spin_pause();
      if (spins % 256 != 0) continue;
      if (spins == 256) idle_since = Clock::now();
      rest(seen, idle_since);
    }
    seen = jobs_;
  }
}

BorrowedTeam::BorrowedTeam(int size) {
  IdleTeams& idle = idle_teams();
  const std::lock_guard lock(idle.mutex);
  const auto found =
      std::find_if(idle.teams.rbegin(), idle.teams.rend(), [&](Team* team) { return team->size() == size; });
  if (found == idle.teams.rend()) {
    team_ = new Team(size);
  } else {
    team_ = *found;
    idle.teams.erase(std::next(found).base());
  }
}

BorrowedTeam::~BorrowedTeam() {
  IdleTeams& idle = idle_teams();
  const std::lock_guard lock(idle.mutex);
  idle.teams.push_back(team_);
}

}  // namespace pn
