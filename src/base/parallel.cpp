#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <mutex>
#include <thread>

#include "base/progress.h"
#include "base/team.h"

namespace pn {
namespace {

/// The container's CPU quota in cores, rounded up, or 0 where there is none.
int cgroup_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : 0;
}

}  // namespace

int usable_cores() {
  static const int quota = cgroup_cores();
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, quota > 0 ? std::min(cores, quota) : cores);
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  thread_local bool nested = false;
  if (nested || count <= 1) {
    for (int64_t i = 0; i < count; ++i) {
      check_stop();
      body(i);
    }
    return;
  }
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag first_failure;
  const auto work = [&, stop = StopScope::current()] {
    const StopScope scope(stop);
    nested = true;
    try {
      for (int64_t i = next++; i < count; i = next++) {
        check_stop();
        body(i);
      }
    } catch (...) {
      next = count;
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
    }
    nested = false;
  };
  const BorrowedTeam team(usable_cores());
  (*team).set_patience(0);
  (*team).run_each(std::min<int64_t>(count, (*team).size()), [&](int /*member*/) { work(); });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pn
