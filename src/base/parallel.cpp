#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <fstream>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/progress.h"
#include "base/team.h"

namespace pn {
namespace {

/// In either version of control groups. Infinite where there is no quota.
double cores_of_group(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::ceil(quota / period) : INFINITY;
}

}  // namespace

int quota_in_cores(const std::string& root) {
  const std::string mount = root + "/sys/fs/cgroup";
  // A container may see its own group as the top one.
  double cores = std::min(cores_of_group(mount), cores_of_group(mount + "/cpu"));
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && fmt::format(",{},", controllers).find(",cpu,") == std::string::npos) continue;
    const std::string top = controllers.empty() ? mount : mount + "/cpu";
    for (; path.starts_with('/'); path.resize(path.rfind('/'))) cores = std::min(cores, cores_of_group(top + path));
  }
  return cores < INT_MAX ? static_cast<int>(cores) : 0;
}

int usable_cores() {
  static const int quota = quota_in_cores();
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
