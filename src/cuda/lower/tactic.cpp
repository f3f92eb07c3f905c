#include "cuda/lower/tactic.h"

#include <algorithm>
#include <cmath>

#include "cuda/lower/rates.h"
#include "cuda/lower/schedule.h"

namespace pn::cuda {
namespace {

const Knob kClusters(
    {.name = "cuda:clusters",
     .help = "Let a cluster of blocks share out the channels of fused or recurrent layers (sm_90 only)."});

std::vector<Tactic>& registered_tactics() {
  static std::vector<Tactic> tactics;
  return tactics;
}

void rank_libraries_behind(std::vector<Candidate>& candidates) {
  double best = INFINITY;
  for (const Candidate& candidate : candidates) {
    if (!candidate.needs_library && candidate.units == 1) best = std::min(best, candidate.microseconds);
  }
  for (Candidate& candidate : candidates) {
    if (candidate.needs_library) candidate.microseconds = std::max(candidate.microseconds, best * 1.1);
  }
}

}  // namespace

RegisterTactic::RegisterTactic(Tactic tactic) { registered_tactics().push_back(tactic); }

bool has_clusters(const Context& context) { return context.device.has_clusters && context.choices.on(kClusters); }

double streaming_microseconds(const DeviceFacts& device, double bytes, double instructions) {
  using namespace rates::streaming;
  return kLaunchMicroseconds + kStartMicroseconds +
         std::max(bytes / (kBytesPerMicrosecond * device.pace.traffic(bytes)),
                  instructions / kInstructionsPerMicrosecond) /
             device.multiprocessors;
}

std::vector<std::vector<Candidate>> collect_candidates(const Context& context) {
  std::vector<std::vector<Candidate>> all(context.units.all().size());
  const double unhidden =
      starts_early(context) ? 0 : rates::reference::kUnhiddenMicroseconds * context.device.pace.launch / 100;
  for (size_t position = 0; position < all.size(); ++position) {
    for (const Tactic tactic : registered_tactics()) tactic(context, position, all[position]);
    if (std::ranges::count(all[position], 1, &Candidate::units) == 0) {
      PN_BUG("no tactic computes '{}'", context.units.all()[position].anchor->name);
    }
    for (Candidate& candidate : all[position]) candidate.microseconds += unhidden;
    rank_libraries_behind(all[position]);
    // Tactics register in the linker's order, which must not decide a tie.
    std::ranges::sort(all[position], {}, &Candidate::name);
  }
  return all;
}

}  // namespace pn::cuda
