// A tune lowers several routes at once on one back end. Needs no GPU.
#include <gtest/gtest.h>

#include <future>

#include "backend/backend.h"
#include "precision/precision.h"
#include "support/net.h"

namespace pn::cuda {
namespace {

TEST(Threads, RoutesThatAreLoweredAtOnceGiveTheEnginesThatTheyGiveAlone) {
  const auto new_backend = [] { return find_backend("cuda").create({.architecture = "sm_90"}); };
  test::Net net;
  const ValueId wide = net.relu(net.conv(net.input({2, 16, 12, 12}), {.channels = 32}));
  net.output(net.conv(wide, {.channels = 32, .kernel = 3}));
  const auto shared = new_backend();
  Choices early;
  shared->optimize(net, early);
  precision::assign(net, early, {precision::Mode::Fp16, shared->target().fast_types});
  const auto fingerprint = [&](Backend* backend, std::string_view route) {
    Choices choices(Route::parse(route));
    return backend->begin_lowering(net, choices).wait()->fingerprint();
  };

  const std::array routes{"", "-cuda:fuse_layers=off", "-cuda:cut_batch=2apart"};
  std::vector<std::future<std::string>> at_once(3 * routes.size());
  for (size_t i = 0; i < at_once.size(); ++i)
    at_once[i] = std::async(std::launch::async, fingerprint, shared.get(), routes[i % routes.size()]);
  for (size_t route = 0; route < routes.size(); ++route) {
    const std::string alone = fingerprint(new_backend().get(), routes[route]);
    for (size_t i = route; i < at_once.size(); i += routes.size()) EXPECT_EQ(at_once[i].get(), alone) << routes[route];
  }
}

}  // namespace
}  // namespace pn::cuda
