// Ends a loop that made-up inputs have made endless.
#pragma once

#include <chrono>

#include "base/error.h"

namespace pn::reference {

class LoopWatch {
 public:
  /// Throws Error once a loop without a trip count has taken both thousands of trips and seconds.
  void check(const std::string& loop, int64_t trip, int64_t trips) const {
    constexpr int64_t kFewTrips = 4096;
    constexpr int64_t kNoCount = INT32_MAX;  // Exporters write the largest int32 or int64.
    if (trip < kFewTrips || trips < kNoCount || Clock::now() - start_ < std::chrono::seconds(3)) return;
    fail("The loop '{}' has not ended after {} trips. Give samples on which it ends, with --data.", loop, trip);
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace pn::reference
