// A build records how fast it took the GPU to be, so that its route gives the same engine anywhere. Needs no GPU.
#include "cuda/lower/pace.h"

#include <gmock/gmock.h>

namespace pn::cuda {
namespace {

constexpr Pace kSlowGpu{.memory = 35, .cache = 50, .products = 25, .launch = 200, .cache_megabytes = 4};

TEST(Pace, ARecordedRouteOverridesTheGpuThatBuilds) {
  Choices first;
  EXPECT_EQ(text_of(settled_pace(first, [] { return kSlowGpu; })), text_of(kSlowGpu));
  Choices again(Route::parse(first.resolved().text()));
  EXPECT_EQ(text_of(settled_pace(again, [] { return Pace{}; })), text_of(kSlowGpu));
}

TEST(Pace, AValueThatIsNoPaceIsRefused) {
  for (const std::string value : {"fast", "memory0.cache100.products100.launch100.megabytes50", "memory100"}) {
    Choices choices(Route::parse("-cuda:pace@gpu=" + value));
    EXPECT_THAT([&] { settled_pace(choices, [] { return Pace{}; }); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("Write auto")));
  }
}

TEST(Pace, ANamedGpuHasThatOfItsDataSheet) {
  EXPECT_EQ(text_of(stated_pace(facts_for("sm_90"))), text_of(Pace{}));
  const Pace turing = stated_pace(facts_for("sm_75"));
  EXPECT_LT(turing.memory, 100);
  EXPECT_LT(turing.products, 100);
  EXPECT_EQ(turing.cache_megabytes, 4);
}

}  // namespace
}  // namespace pn::cuda
