#include "detector/copy_crew.h"

#include <chrono>

#include "base/error.h"

namespace pn::detector {
namespace {

void spin_once() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

CopyCrew::~CopyCrew() {
  unclaimed_ = -1;
  unclaimed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

/// A job cannot end before its claimed pieces are done, so its fields hold still for whoever has claimed one.
bool CopyCrew::copy_a_piece() {
  int left = unclaimed_;
  while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) spin_once();
  if (left <= 0) return false;
  const int piece = pieces_ - left;
  (*copy_)(piece);
  done_[piece] = true;
  return true;
}

void CopyCrew::help() {
  using Clock = std::chrono::steady_clock;
  for (auto worked = Clock::now(); unclaimed_ >= 0; spin_once()) {
    if (!copy_a_piece()) {
      if (Clock::now() - worked < std::chrono::milliseconds(2)) continue;
      unclaimed_.wait(0);
    }
    worked = Clock::now();
  }
}

void CopyCrew::run(int pieces, const std::function<void(int)>& copy, const std::function<void(int)>& ready) {
  PN_CHECK(pieces <= kMostPieces);
  const std::unique_lock lock(busy_, std::try_to_lock);
  if (!lock) return CopyCrew(0).run(pieces, copy, ready);
  while (threads_.size() < helpers_) threads_.emplace_back([this] { help(); });
  copy_ = &copy;
  pieces_ = pieces;
  for (int piece = 0; piece < pieces; ++piece) done_[piece].store(false, std::memory_order_relaxed);
  unclaimed_ = pieces;
  if (helpers_ > 0) unclaimed_.notify_all();

  std::exception_ptr failure;
  for (int count = 0; count < pieces;) {
    if (!done_[count]) {
      if (!copy_a_piece()) spin_once();
      continue;
    }
    while (count < pieces && done_[count]) ++count;
    try {
      if (!failure) ready(count);
    } catch (...) {
      failure = std::current_exception();  // The threads still read the frame.
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pn::detector
