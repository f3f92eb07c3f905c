#include "base/copy_crew.h"

#include <algorithm>
#include <cstring>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/parallel.h"

namespace pn {
namespace {

constexpr int kMostCopyHelpers = 7;
constexpr int64_t kPieceBytes = 96 << 10;
constexpr int64_t kLeastSentBytes = 384 << 10;  // Smaller transfers cost more to start than they gain by overlapping.
constexpr std::chrono::milliseconds kPatience(1);

void spin_once() {
#ifdef __SSE2__
  _mm_pause();
#endif
}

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

int CopyCrew::usual_helpers() { return std::clamp(usable_cores() / 2 - 1, 0, kMostCopyHelpers); }

CopyCrew::~CopyCrew() {
  if (generation_ != fork_generation()) {
    // The threads stayed in the parent, so joining them, or destroying what they wait on, would never end.
    std::construct_at(&threads_);
    std::construct_at(&alarm_);
    return;
  }
  {
    const std::scoped_lock lock(sleep_mutex_);
    unclaimed_ = -1;
  }
  alarm_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

/// A job cannot end before its claimed pieces are done, so its fields hold still for whoever has claimed one.
bool CopyCrew::copy_a_piece() {
  int left = unclaimed_;
  while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) spin_once();
  if (left <= 0) return false;
  const int piece = pieces_ - left;
  (*copy_)(first_row(piece), first_row(piece + 1));
#ifdef __SSE2__
  _mm_sfence();
#endif
  done_[piece] = true;
  return true;
}

void CopyCrew::doze() {
  std::unique_lock lock(sleep_mutex_);
  ++sleepers_;
  if (unclaimed_ == 0) {
    if (const Clock::time_point due = due_; Clock::now() < due) {
      alarm_.wait_until(lock, due - kPatience);
    } else {
      alarm_.wait(lock);
    }
  }
  --sleepers_;
  lock.unlock();
  if (unclaimed_ > 0) alarm_.notify_all();  // The caller wakes only one, since each costs it time.
}

void CopyCrew::help() {
  for (auto worked = Clock::now(); unclaimed_ >= 0; spin_once()) {
    if (!copy_a_piece()) {
      const Clock::time_point now = Clock::now();
      if (now - worked < kPatience || std::chrono::abs(now - due_.load()) < kPatience) continue;
      doze();
    }
    worked = Clock::now();
  }
}

void CopyCrew::announce() {
  while (threads_.size() < helpers_) threads_.emplace_back([this] { help(); });
  if (const Clock::time_point now = Clock::now(); now - last_job_ended_ > kPatience) due_ = rhythm_.beat(now);
  for (int piece = 0; piece < pieces_; ++piece) done_[piece].store(false, std::memory_order_relaxed);
  unclaimed_ = pieces_;
  if (sleepers_ == 0) return;
  const std::scoped_lock lock(sleep_mutex_);
  alarm_.notify_one();
}

void CopyCrew::run(int64_t rows, int64_t row_bytes, const Rows& copy, const Rows& send) {
  const std::unique_lock lock(busy_, std::try_to_lock);
  if (!lock || generation_ != fork_generation()) return CopyCrew(0).run(rows, row_bytes, copy, send);
  copy_ = &copy;
  rows_ = rows;
  pieces_ = static_cast<int>(std::min<int64_t>(rows * row_bytes / kPieceBytes + 1, kMostPieces));
  announce();

  std::exception_ptr failure;
  int64_t sent = 0;
  for (int count = 0; count < pieces_;) {
    if (!done_[count]) {
      if (!copy_a_piece()) spin_once();
      continue;
    }
    while (count < pieces_ && done_[count]) ++count;
    const int64_t end = first_row(count);
    if (failure || end == sent || (count < pieces_ && (end - sent) * row_bytes < kLeastSentBytes)) continue;
    try {
      send(sent, end);
    } catch (...) {
      failure = std::current_exception();  // The threads still read the caller's memory.
    }
    sent = end;
  }
  last_job_ended_ = Clock::now();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pn
