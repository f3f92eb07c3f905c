// One core copies into pinned memory more slowly than a GPU reads it, so a few threads share the copy, and each
// finished stretch goes to the device while they work on the next.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>

#include "base/fork.h"
#include "base/team.h"

namespace pn {

/// For a `to` that only a device reads, so that the cache need neither fetch it first nor keep it afterwards. Outside a
/// ParallelCopier's job, nothing orders these stores.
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

class ParallelCopier {
 public:
  /// Takes the rows from `first` up to `end`.
  using Rows = std::function<void(int64_t first, int64_t end)>;

  /// The threads start on first use. Waking them takes longer than most copies, so they spin for a millisecond after
  /// each job and around the time that the next is due. Otherwise they sleep.
  explicit ParallelCopier(int helpers = usual_helpers()) : helpers_(helpers) {}
  ~ParallelCopier();

  /// Calls `copy`, which must not throw, for pieces of the rows on any thread. Meanwhile calls `send` on this thread
  /// for finished stretches, in order. If the copier is busy, this thread works alone.
  void run(int64_t rows, int64_t row_bytes, const Rows& copy, const Rows& send);

 private:
  static int usual_helpers();

  int helpers_;
  int generation_ = fork_generation();
  std::mutex busy_;
  std::unique_ptr<Team> team_;
  Rhythm rhythm_;
  Rhythm::Time last_job_ended_;
};

}  // namespace pn
