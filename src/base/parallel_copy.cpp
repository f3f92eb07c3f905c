#include "base/parallel_copy.h"

#include <algorithm>
#include <array>
#include <cstring>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/parallel.h"

namespace pn {
namespace {

constexpr int kMostCopyHelpers = 7;
constexpr int kMostPieces = 64;
constexpr int64_t kPieceBytes = 96 << 10;
constexpr int64_t kLeastSentBytes = 384 << 10;  // Smaller transfers cost more to start than they gain by overlapping.
constexpr std::chrono::microseconds kPatience(1000);

/// One copy. Any thread claims pieces, in order, and the caller's also sends those that are done.
class CopyJob {
 public:
  CopyJob(int64_t rows, int64_t row_bytes, const ParallelCopier::Rows& copy, const ParallelCopier::Rows& send)
      : rows_(rows),
        row_bytes_(row_bytes),
        copy_(copy),
        send_(send),
        pieces_(static_cast<int>(std::min<int64_t>(rows * row_bytes / kPieceBytes + 1, kMostPieces))) {}

  /// False if none was left.
  bool copy_a_piece() {
    if (claimed_ >= pieces_) return false;
    const int piece = claimed_++;
    if (piece >= pieces_) return false;
    copy_(first_row(piece), first_row(piece + 1));
#ifdef __SSE2__
    _mm_sfence();
#endif
    done_[piece] = true;
    return true;
  }

  /// Copies too, whenever nothing is ready. Returns once every piece is done.
  void send_all() {
    while (finished_ < pieces_) {
      if (!done_[finished_]) {
        if (!copy_a_piece()) spin_pause();
        continue;
      }
      while (finished_ < pieces_ && done_[finished_]) ++finished_;
      const int64_t end = first_row(finished_);
      if (failure_ || end == sent_ || (finished_ < pieces_ && (end - sent_) * row_bytes_ < kLeastSentBytes)) continue;
      try {
        send_(sent_, end);
      } catch (...) {
        failure_ = std::current_exception();  // The threads still read the caller's memory.
      }
      sent_ = end;
    }
  }

  /// Sends what is left, and throws what sending threw.
  void finish() {
    send_all();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  [[nodiscard]] int64_t first_row(int piece) const { return piece * rows_ / pieces_; }

  int64_t rows_, row_bytes_;
  const ParallelCopier::Rows &copy_, &send_;
  int pieces_;
  std::atomic<int> claimed_ = 0;
  std::array<std::atomic<bool>, kMostPieces> done_{};
  int finished_ = 0;
  int64_t sent_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void copy_past_cache(std::byte* to, const void* from, int64_t bytes) {
  const auto* source = static_cast<const std::byte*>(from);
  int64_t done = 0;
#ifdef __SSE2__
  done = std::min(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % 64));
  std::memcpy(to, source, done);
  for (const int64_t end = done + (bytes - done) / 64 * 64; done < end; done += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done)));
  }
#endif
  std::memcpy(to + done, source + done, bytes - done);
}

int ParallelCopier::usual_helpers() { return std::clamp(usable_cores() / 2 - 1, 0, kMostCopyHelpers); }

ParallelCopier::~ParallelCopier() {
  // After a fork the threads have stayed in the parent, so joining them would never end.
  if (generation_ != fork_generation()) std::ignore = team_.release();
}

void ParallelCopier::run(int64_t rows, int64_t row_bytes, const Rows& copy, const Rows& send) {
  CopyJob job(rows, row_bytes, copy, send);
  const std::unique_lock lock(busy_, std::try_to_lock);
  if (!lock || helpers_ == 0 || generation_ != fork_generation()) return job.finish();
  if (!team_) {
    team_ = std::make_unique<Team>(helpers_ + 1, Team::Wake::InTurn);
    team_->set_patience(kPatience.count());
  }
  if (const auto now = Team::Clock::now(); now - last_job_ended_ > kPatience) team_->expect_job(rhythm_.beat(now));
  team_->run_each(team_->size(), [&](int member) {
    if (member == 0) return job.send_all();
    while (job.copy_a_piece()) {
    }
  });
  last_job_ended_ = Team::Clock::now();
  job.finish();
}

}  // namespace pn
