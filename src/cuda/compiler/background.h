// Work that may be needed soon, done on spare cores meanwhile.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace pn::cuda {

class BackgroundJobs {
 public:
  explicit BackgroundJobs(int threads) : most_threads_(threads) {}
  BackgroundJobs(const BackgroundJobs&) = delete;
  BackgroundJobs& operator=(const BackgroundJobs&) = delete;
  /// Waits only for the jobs that have started.
  ~BackgroundJobs();

  /// Jobs start in this order, but those that `can_wait` after all others. One whose `key` is already here only hurries
  /// that job. A job must not throw.
  void add(const std::string& key, std::function<void()> job, bool can_wait = false);
  [[nodiscard]] bool is_unfinished(const std::string& key);
  /// Afterwards no such job waits or runs: one that had not started never will.
  void settle(const std::string& key);

 private:
  void work();

  int most_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<std::string, std::function<void()>>> waiting_, patient_;
  std::set<std::string> unfinished_;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace pn::cuda
