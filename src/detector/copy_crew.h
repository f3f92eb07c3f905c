// One core copies a frame into pinned memory more slowly than the GPU reads it, so a few threads share the copy, and
// each finished stretch goes to the device while they work on the next.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace pn::detector {

class CopyCrew {
 public:
  static constexpr int kMostPieces = 64;

  /// The threads start on first use. They spin for 2 ms after each job, and then sleep.
  explicit CopyCrew(int helpers) : helpers_(helpers) {}
  ~CopyCrew();

  /// Calls copy(piece), which must not throw, for each piece on any thread. Meanwhile calls ready(count) on this thread
  /// as the first `count` pieces become done, ending with all. If the crew is busy, this thread works alone.
  void run(int pieces, const std::function<void(int)>& copy, const std::function<void(int)>& ready);

 private:
  bool copy_a_piece();
  void help();

  int helpers_;
  std::mutex busy_;
  std::vector<std::thread> threads_;
  const std::function<void(int)>* copy_ = nullptr;
  int pieces_ = 0;
  std::atomic<int> unclaimed_ = 0;  // Negative tells the threads to end.
  std::array<std::atomic<bool>, kMostPieces> done_{};
};

}  // namespace pn::detector
