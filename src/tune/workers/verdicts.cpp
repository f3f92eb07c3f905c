#include "tune/workers/verdicts.h"

namespace pn::tune {
namespace {

constexpr double kAlike = 1.05;  // Other tactics round differently, which moves a strain a little.

}  // namespace

const Judged& Verdicts::of(Candidate& engine, Check depth) {
  const std::string fingerprint = engine.fingerprint();
  const auto found = by_fingerprint_.find(fingerprint);
  if (found != by_fingerprint_.end() && found->second.depth >= depth) return found->second;
  Judged judged = depth == Check::Quick ? screen(engine) : Judged{engine.check(depth), depth};
  return by_fingerprint_[fingerprint] = std::move(judged);
}

Judged Verdicts::screen(Candidate& engine) {
  Verdict quick = engine.check(Check::Quick);
  const double strain = quick.strain;
  const bool is_over_a_limit = !quick.passed && strain > 1;
  if (is_over_a_limit && strain <= excused_) {
    quick.passed = true;
    quick.reason.clear();
    quick.strain /= excused_;
  } else if (is_over_a_limit && strain < hopeless_) {
    Verdict full = engine.check(Check::Full);
    if (full.passed) {
      excused_ = strain * kAlike;
    } else {
      hopeless_ = strain / kAlike;
    }
    return {std::move(full), Check::Full};
  }
  return {std::move(quick)};
}

}  // namespace pn::tune
