// Seeded random graphs, under random routes.
#include <cstdlib>

#include "support/random_graph.h"
#include "verify/harness.h"

namespace pn::test {
namespace {

bool add_random_cases() {
  const char* given = std::getenv("PACENOTE_VERIFY_SEEDS");
  const std::string seeds = given ? given : "24";
  const size_t dash = seeds.find('-');
  const uint64_t first = dash == std::string::npos ? 1 : std::stoull(seeds);
  const uint64_t last = std::stoull(seeds.substr(dash + 1));
  for (uint64_t seed = first; seed <= last; ++seed) {
    const auto state = [seed](Case& net) {
      RandomGraph::fill(net, seed);
      net.random_routes = 4;
      net.slack = 2;
    };
    add_case("Random", "Seed" + std::to_string(seed), state, seed);
    const auto state_open = [seed](Case& net) {
      RandomGraph::fill_open(net, seed);
      net.random_routes = 2;
      net.slack = 2;
    };
    add_case("OpenRandom", "Seed" + std::to_string(seed), state_open, seed);
  }
  return true;
}

const bool kRandomCasesAdded = add_random_cases();

}  // namespace
}  // namespace pn::test
