#include "engine/prefetcher.h"

#include <gtest/gtest.h>

#include <future>

#include "base/error.h"

namespace pn::engine {
namespace {

TEST(Prefetcher, WaitsOutAPauseAndSkipsWhatWasTakenOrFails) {
  const Route taken = Route::parse("-a=1"), failing = Route::parse("-a=2"), last = Route::parse("-a=3");
  std::promise<void> finished;
  std::string begun;
  Prefetcher prefetcher([&](const Route& route) {
    begun += route.text();
    if (route == failing) fail("It cannot be built.");
    if (route == last) finished.set_value();
  });
  {
    const Prefetcher::Pause outer(prefetcher);
    prefetcher.add({taken, failing, last});
    const Prefetcher::Pause inner(prefetcher, &taken);
    begun += "paused ";
  }
  finished.get_future().wait();
  EXPECT_EQ(begun, "paused -a=2-a=3");
}

}  // namespace
}  // namespace pn::engine
