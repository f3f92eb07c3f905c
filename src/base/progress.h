// Long work says how far it is, and can be told to stop. Both follow the calling thread, so no function passes them on.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string_view>

#include "base/error.h"

namespace pn {

/// Not a std::exception, so that nothing on its way takes it for a failed trial or a bad file.
struct Interrupted {};

/// While it lives, check_stop() on this thread and in its parallel_for obeys `token`.
class StopScope {
 public:
  explicit StopScope(std::stop_token token);
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

  /// The calling thread's, for handing to another.
  static std::stop_token current();

 private:
  std::stop_token outer_;
};

/// Throws Interrupted if the work should stop.
void check_stop();

/// Calls `work`, and throws Error if `token` stops it.
template <class Work>
auto until_stopped(const std::stop_token& token, const Work& work) try {
  const StopScope scope(token);
  return work();
} catch (const Interrupted&) {
  fail("The work was interrupted.");
}

/// A part of the work. Once the outermost has lasted two seconds, the innermost is logged every few.
class Activity {
 public:
  /// `name` is a literal, such as "Calibrating". With no `total`, only the time is shown.
  explicit Activity(std::string_view name, int64_t total = 0);
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

  /// Counts one of `total` as done, from any thread, and calls check_stop().
  void step();

 private:
  struct Ticker;

  std::string_view name_;
  int64_t total_;
  std::atomic<int64_t> done_ = 0;
  Activity* outer_;
  std::shared_ptr<Ticker> ticker_;
};

}  // namespace pn
