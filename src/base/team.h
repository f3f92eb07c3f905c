// The one thread pool: CPU inference, parallel_for and copies to a GPU all run on teams. Jobs may last microseconds, so
// idle threads can spin for a while before they sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <vector>

namespace pn {

/// The calling thread and size - 1 helpers. Each takes the same share of every job, so that what it wrote in one step
/// is in its own cache for the next; when it runs out, it takes from the far end of another's share. A job therefore
/// ends even if a helper is never scheduled.
class Team {
 public:
  /// `first` is true for a member's first task of this job, and may be true for later ones.
  using Task = void (*)(const void* context, int64_t task, int member, bool first) noexcept;

  using Clock = std::chrono::steady_clock;
  /// Each sleeper that the caller wakes costs it time. With InTurn it wakes one, which wakes the rest.
  enum class Wake : uint8_t { AtOnce, InTurn };

  explicit Team(int size, Wake wake = Wake::AtOnce);
  ~Team();

  void run(int64_t tasks, Task task, const void* context);
  /// Calls body(member), which must not throw, that many times.
  template <class Body>
  void run_each(int64_t times, const Body& body) {
    run(
        times,
        [](const void* context, int64_t, int member, bool) noexcept { (*static_cast<const Body*>(context))(member); },
        &body);
  }
  /// How long idle helpers spin.
  void set_patience(int64_t microseconds) { patience_.store(microseconds, std::memory_order_relaxed); }
  /// Helpers also spin from that long before this time until that long after it, if they have not yet gone to sleep.
  void expect_job(Clock::time_point due) { due_.store(due, std::memory_order_relaxed); }
  [[nodiscard]] int size() const { return static_cast<int>(shares_.size()); }

 private:
  struct alignas(128) Share {
    std::atomic<uint64_t> range;  // The next task in the low half, and the end in the high half.
  };

  void help(int member);
  void work(int member);
  /// Until a job follows the one numbered `seen`, or one is nearly due.
  void rest(uint32_t seen, Clock::time_point idle_since);

  std::vector<Share> shares_;
  Wake wake_;
  alignas(128) std::atomic<uint32_t> jobs_ = 0;
  Task task_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<int64_t> patience_ = 0;
  std::atomic<Clock::time_point> due_{};
  std::atomic<int> sleepers_ = 0;
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
  std::vector<std::thread> helpers_;
};

/// Lends an idle team for one inference or loop. Those that take turns so share their threads, and never spin against
/// each other; those that run at the same time get a team each.
class BorrowedTeam {
 public:
  explicit BorrowedTeam(int size);
  ~BorrowedTeam();
  BorrowedTeam(const BorrowedTeam&) = delete;
  BorrowedTeam& operator=(const BorrowedTeam&) = delete;

  Team& operator*() const { return *team_; }

 private:
  Team* team_ = nullptr;
};

/// Tells the processor that this thread is waiting for another.
inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace pn
