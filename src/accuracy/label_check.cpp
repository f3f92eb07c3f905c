// Labels, positions and masks, which are right or wrong. The share of wrong ones hides a rare label and a single
// sample, so each label and each sample is also judged apart.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "accuracy/checks.h"

namespace pn::accuracy {
namespace {

constexpr double kRareLabelLeeway = 24;
constexpr double kOneSampleLeeway = 12;
constexpr int64_t kMostTies = 4;  // So many changes to one label or one sample may all be near ties.

class LabelCheck final : public Check {
 public:
  LabelCheck(Subject output, double limit) : output_(std::move(output)), limit_(limit) {}

  void add(const Comparison& comparison) override {
    const Tensor& actual = comparison.actual[output_.index];
    const Tensor& reference = comparison.reference[output_.index];
    std::vector<int64_t> wrong;
    Tally* tally = nullptr;
    for (int64_t i = 0, label = 0; i < reference.count(); ++i) {
      if (const int64_t next = reference.integer(i); !tally || next != label) tally = &labels_[label = next];
      ++tally->places;
      if (differ(actual, reference, i)) wrong.push_back(i);
    }
    if (static_cast<double>(wrong.size()) > limit_ * static_cast<double>(reference.count()) && !is_beyond_rounding_) {
      forgive_rounding(comparison, wrong);
    }
    for (const int64_t i : wrong) {
      ++labels_[reference.integer(i)].changes;
      Tally& invented = labels_[actual.integer(i)];
      if (&invented != &labels_[reference.integer(i)]) invented = {invented.places + 1, invented.changes + 1};
    }
    all_ = {all_.places + reference.count(), all_.changes + std::ssize(wrong)};
    worst_sample_ = std::max(worst_sample_, Tally{reference.count(), std::ssize(wrong)}.share(kMostTies));
  }

  void finish(Verdict& verdict) const override {
    double worst_label = 0;
    const int64_t ties = std::min(std::ssize(labels_) - 1, kMostTies);
    for (const auto& [label, tally] : labels_) worst_label = std::max(worst_label, tally.share(ties));
    record(verdict, output_.name, "share of differing elements", all_.share(0), limit_);
    record(verdict, output_.name + "/labels", "share of changed places of the worst label", worst_label,
           limit_ * kRareLabelLeeway);
    record(verdict, output_.name + "/sample", "share of differing elements in the worst sample", worst_sample_,
           limit_ * kOneSampleLeeway);
    if (forgiven_ > 0) doubt_rounding(verdict, output_.name, forgiven_);
  }

 private:
  struct Tally {
    int64_t places = 0, changes = 0;

    [[nodiscard]] double share(int64_t ties) const {
      return changes <= ties ? 0 : static_cast<double>(changes - ties) / static_cast<double>(places);
    }
  };

  /// Labels that are stored as real numbers may be rounded like any others.
  static bool differ(const Tensor& a, const Tensor& b, int64_t i) {
    if (!is_float(b.type())) return a.integer(i) != b.integer(i);
    return std::abs(a.real(i) - b.real(i)) > std::max(0.004 * std::abs(b.real(i)), 0.02);
  }

  /// A tie in FP32 has no right answer.
  void forgive_rounding(const Comparison& comparison, std::vector<int64_t>& wrong) {
    const Tensor& reference = comparison.reference[output_.index];
    const size_t before = wrong.size();
    for (const Tensor& nudged : comparison.nudged(output_.index)) {
      std::erase_if(wrong, [&](int64_t i) { return differ(nudged, reference, i); });
    }
    forgiven_ += wrong.size() < before ? 1 : 0;
    is_beyond_rounding_ = wrong.size() == before;
  }

  Subject output_;
  double limit_;
  std::unordered_map<int64_t, Tally> labels_;
  Tally all_;
  double worst_sample_ = 0;
  int64_t forgiven_ = 0;
  bool is_beyond_rounding_ = false;
};

}  // namespace

std::unique_ptr<Check> label_check(Subject output, double limit) {
  return std::make_unique<LabelCheck>(std::move(output), limit);
}

}  // namespace pn::accuracy
