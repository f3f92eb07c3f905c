// The threads of one inference. Steps last microseconds, so idle threads spin for a while before they sleep.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

namespace pn::cpu {

/// The calling thread and size - 1 helpers. Each takes the same share of every job, so that what it wrote in one step
/// is in its own cache for the next; when it runs out, it takes from the far end of another's share. A job therefore
/// ends even if a helper is never scheduled.
class Team {
 public:
  /// `first` is true for a member's first task of this job, and may be true for later ones.
  using Task = void (*)(const void* context, int64_t task, int member, bool first) noexcept;

  explicit Team(int size);
  ~Team();

  void run(int64_t tasks, Task task, const void* context);
  /// How long idle helpers spin.
  void set_patience(int64_t microseconds) { patience_.store(microseconds, std::memory_order_relaxed); }
  [[nodiscard]] int size() const { return static_cast<int>(shares_.size()); }

 private:
  struct alignas(128) Share {
    std::atomic<uint64_t> range;  // The next task in the low half, and the end in the high half.
  };

  void help(int member);
  void work(int member);

  std::vector<Share> shares_;
  alignas(128) std::atomic<uint32_t> jobs_ = 0;
  Task task_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<int64_t> patience_ = 0;
  std::atomic<int> sleepers_ = 0;
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
  std::vector<std::thread> helpers_;
};

/// Lends an idle team for one inference. Engines that take turns so share their threads, and never spin against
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

}  // namespace pn::cpu
