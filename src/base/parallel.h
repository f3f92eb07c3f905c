// Loops that may throw or be stopped, on a borrowed Team.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace pn {

/// Cores that this process may use, after affinity and container limits.
int usable_cores();

/// The tightest CPU quota of the process's control groups and their ancestors, in cores rounded up; 0 if there is none.
/// `root` stands before /proc and /sys.
int quota_in_cores(const std::string& root = {});

/// Calls body(0..count-1) on up to usable_cores() threads and rethrows the first exception. Nested calls run inline.
/// Each call is preceded by check_stop().
void parallel_for(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace pn
