// trtexec's searches, in trtexec's orders.
#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "tune/search/search.h"

namespace pn::tune {
namespace {

constexpr size_t kMixedKnobs = 10;
constexpr size_t kMixedFastKnobs = 7;
constexpr size_t kLookahead = 16;

/// A term's best value in the scan.
struct ScanGain {
  size_t term = 0;
  size_t value = 0;
  double ms = 0;
};

class ListedSearch final : public Search {
 public:
  ListedSearch(SearchKind kind, const Expression& expression) : kind_(kind), expression_(expression) {
    if (kind == SearchKind::Full) {
      std::vector<size_t> all(expression.terms().size());
      std::iota(all.begin(), all.end(), 0);
      start_combinations(std::move(all));
    } else {
      listed_ = expression.single_changes();
      remaining_ = static_cast<double>(listed_.size());
    }
    scanning_ = kind == SearchKind::Mixed || kind == SearchKind::MixedFast;
  }

  std::optional<Request> ask(const Allowance& /*left*/) override {
    if (scanning_ && next_ == listed_.size() && outstanding_ == 0) start_second_phase();
    Proposal proposal;
    if (next_ < listed_.size()) {
      if (next_ % kLookahead == 1) {
        for (size_t i = next_; i < std::min(next_ + kLookahead, listed_.size()); ++i) {
          proposal.upcoming.push_back(expression_.route(listed_[i]));
        }
      }
      proposal.route = expression_.route(listed_[next_++]);
    } else if (combination_) {
      proposal.route = expression_.route(*combination_);
      if (!expression_.advance(*combination_, varied_)) combination_.reset();
    } else {
      return std::nullopt;
    }
    ++outstanding_;
    --remaining_;
    return proposal;
  }

  void tell(const Trial& trial) override {
    --outstanding_;
    if (scanning_ && trial.result.passed()) scan_times_[trial.route] = trial.result.ms;
  }

  [[nodiscard]] double remaining() const override { return remaining_; }

 private:
  void start_combinations(std::vector<size_t> varied) {
    varied_ = std::move(varied);
    Point first = expression_.baseline();
    remaining_ = 1;
    for (const size_t term : varied_) {
      first[term] = 0;
      remaining_ *= static_cast<double>(expression_.terms()[term].listed);
    }
    combination_ = std::move(first);
  }

  [[nodiscard]] double scan_time(const Point& point) const {
    const auto found = scan_times_.find(expression_.route(point));
    return found == scan_times_.end() ? NAN : found->second;
  }

  /// The terms that beat the baseline, the strongest first. None if the baseline failed.
  [[nodiscard]] std::vector<ScanGain> gains() const {
    const Point& baseline = listed_.front();
    const double baseline_ms = scan_time(baseline);
    std::vector<ScanGain> gains;
    for (const Point& point : listed_) {
      const double ms = scan_time(point);
      if (!(ms < baseline_ms)) continue;
      const size_t term = std::ranges::mismatch(point, baseline).in1 - point.begin();
      if (gains.empty() || gains.back().term != term) gains.push_back({term, point[term], ms});
      if (ms < gains.back().ms) gains.back() = {term, point[term], ms};
    }
    std::ranges::stable_sort(gains, {}, &ScanGain::ms);
    return gains;
  }

  void start_second_phase() {
    scanning_ = false;
    std::vector<ScanGain> best = gains();
    best.resize(std::min(best.size(), kind_ == SearchKind::Mixed ? kMixedKnobs : kMixedFastKnobs));
    const double baseline_ms = scan_time(listed_.front());
    if (std::ranges::count_if(listed_, [&](const Point& point) { return scan_time(point) < baseline_ms; }) < 2) return;
    if (kind_ == SearchKind::Mixed) {
      std::vector<size_t> varied(best.size());
      std::ranges::transform(best, varied.begin(), &ScanGain::term);
      std::ranges::sort(varied);
      return start_combinations(std::move(varied));
    }
    for (unsigned subset = (1U << best.size()) - 1; subset > 0; --subset) {
      if (std::popcount(subset) < 2) continue;
      Point point = expression_.baseline();
      for (size_t i = 0; i < best.size(); ++i) {
        if ((subset >> (best.size() - 1 - i)) & 1) point[best[i].term] = best[i].value;
      }
      listed_.push_back(std::move(point));
      ++remaining_;
    }
  }

  SearchKind kind_;
  const Expression& expression_;
  std::vector<Point> listed_;
  size_t next_ = 0;
  std::optional<Point> combination_;  // The next one, over the terms in `varied_`.
  std::vector<size_t> varied_;
  bool scanning_ = false;
  std::unordered_map<CompactRoute, double> scan_times_;
  int64_t outstanding_ = 0;
  double remaining_ = 0;
};

}  // namespace

std::unique_ptr<Search> listed_search(SearchKind kind, const Expression& expression) {
  return std::make_unique<ListedSearch>(kind, expression);
}

}  // namespace pn::tune
