// Checks each engine once. A quick check sees few samples, so near a limit it may fail an engine that is accurate. The
// full check decides such a miss, and its answer then stands for the misses that are like it.
#pragma once

#include "tune/builder.h"

namespace pn::tune {

struct Judged {
  Verdict verdict;
  Check depth = Check::Quick;
};

class Verdicts {
 public:
  /// At `depth`, or deeper.
  const Judged& of(Candidate& engine, Check depth);
  [[nodiscard]] bool empty() const { return by_fingerprint_.empty(); }

 private:
  Judged screen(Candidate& engine);

  std::map<std::string, Judged> by_fingerprint_;
  // Strains by the quick check. A miss between the two gets the full check.
  double excused_ = 1;
  double hopeless_ = 2;
};

}  // namespace pn::tune
