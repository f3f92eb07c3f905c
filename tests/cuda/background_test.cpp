#include "cuda/compiler/background.h"

#include <gtest/gtest.h>

#include <future>

namespace pn::cuda {
namespace {

TEST(BackgroundJobs, SettlingWaitsForOneThatRunsAndDropsOneThatDoesNot) {
  std::promise<void> started, released;
  std::string done;
  {
    BackgroundJobs jobs(1);
    jobs.add("first", [&] {
      started.set_value();
      released.get_future().wait();
      done += "first";
    });
    jobs.add("first", [&] { done += " again"; });
    jobs.add("second", [&] { done += " second"; });
    started.get_future().wait();
    jobs.settle("second");
    released.set_value();
    jobs.settle("first");
    EXPECT_EQ(done, "first");
  }
  EXPECT_EQ(done, "first");
}

}  // namespace
}  // namespace pn::cuda
