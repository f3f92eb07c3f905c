// One core copies into pinned memory more slowly than a GPU reads it, so a few threads share the copy, and each
// finished stretch goes to the device while they work on the next.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.h"

namespace pn {

/// For a `to` that only a device reads, so that the cache need neither fetch it first nor keep it afterwards. Outside a
/// CopyCrew's job, nothing orders these stores.
void copy_past_cache(std::byte* to, const void* from, int64_t bytes);

/// Foresees the next event of a rhythm of one or two beats, such as a camera's frames, or uploads and downloads in
/// turn.
class Rhythm {
 public:
  using Time = std::chrono::steady_clock::time_point;
  /// Notes an event, and returns when the next is due.
  Time beat(Time now) {
    const Time due = now + (last_ - before_last_);
    before_last_ = last_;
    last_ = now;
    return due;
  }

 private:
  Time last_, before_last_;
};

class CopyCrew {
 public:
  /// Takes the rows from `first` up to `end`.
  using Rows = std::function<void(int64_t first, int64_t end)>;

  /// The threads start on first use. Waking them takes longer than most copies, so they spin for a millisecond after
  /// each job and around the time that the next is due. Otherwise they sleep.
  explicit CopyCrew(int helpers = usual_helpers()) : helpers_(helpers) {}
  ~CopyCrew();

  /// Calls `copy`, which must not throw, for pieces of the rows on any thread. Meanwhile calls `send` on this thread
  /// for finished stretches, in order. If the crew is busy, this thread works alone.
  void run(int64_t rows, int64_t row_bytes, const Rows& copy, const Rows& send);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kMostPieces = 64;

  static int usual_helpers();
  [[nodiscard]] int64_t first_row(int piece) const { return piece * rows_ / pieces_; }
  void announce();
  bool copy_a_piece();
  void help();
  void doze();

  int helpers_;
  int generation_ = fork_generation();
  std::mutex busy_;
  std::vector<std::thread> threads_;
  const Rows* copy_ = nullptr;
  int64_t rows_ = 0;
  int pieces_ = 0;
  std::atomic<int> unclaimed_ = 0;  // Negative tells the threads to end.
  std::array<std::atomic<bool>, kMostPieces> done_{};

  Rhythm rhythm_;
  Clock::time_point last_job_ended_;
  std::atomic<Clock::time_point> due_{};
  std::mutex sleep_mutex_;
  std::condition_variable alarm_;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace pn
