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

TEST(BackgroundJobs, ThoseThatCanWaitComeLastUnlessTheyAreHurried) {
  std::promise<void> started, released, finished;
  std::string done;
  BackgroundJobs jobs(1);
  jobs.add("first", [&] {
    started.set_value();
    released.get_future().wait();
  });
  started.get_future().wait();
  jobs.add(
      "patient", [&] { finished.set_value(); }, true);
  for (const bool can_wait : {true, false})
    jobs.add(
        "hurried", [&] { done += "hurried"; }, can_wait);
  jobs.add("urgent", [&] { done += " urgent"; });
  EXPECT_TRUE(jobs.is_unfinished("patient"));
  released.set_value();
  finished.get_future().wait();
  EXPECT_EQ(done, "hurried urgent");
}

}  // namespace
}  // namespace pn::cuda
