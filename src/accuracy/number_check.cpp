// Real numbers. An error means something only beside a size, and any one size can hide it: a huge column drowns the
// others, an offset drowns what varies, and a large tensor drowns one wrong row. So each sample's error is set beside
// several, and only the first, the usual relative error, has the strict limit.
#include <algorithm>
#include <cmath>

#include "accuracy/checks.h"
#include "base/pieces.h"

namespace pn::accuracy {
namespace {

struct Yardstick {
  std::string_view suffix, kind;
  double leeway;  // Over the limit of the relative error.
};

enum YardstickName : uint8_t { kWhole, kOrdinary, kSpread, kPeak, kFields, kOdds };
constexpr std::array<Yardstick, 6> kYardsticks{{{"", "relative error", 1},
                                                {"/ordinary", "relative error with loud values scaled down", 5},
                                                {"/spread", "error over the spread of values", 12},
                                                {"/peak", "largest error over a large value", 12},
                                                {"/fields", "relative error of the worst row, column or channel", 12},
                                                {"/odds", "mean change in the logarithm of a probability", 25}}};
using Errors = std::array<double, kYardsticks.size()>;

constexpr double kQuietSample = 64;   // A sample of enough values has its own size, down to this far below the usual.
constexpr double kLargeValue = 16;    // In ordinary values, where the peak is larger still.
constexpr double kFieldNoise = 8;     // Rounding reaches quiet fields as it does loud ones, give or take this factor.
constexpr double kQuietField = 30;    // A field counts as its usual size, up to this far above its present one.
constexpr double kLeastField = 1e-6;  // Of an ordinary value.

constexpr double kNudgeLeeway = 4;
// Where large terms cancel, only rounding is left, and a long sum in FP32 leaves far more than the FP32 model does.
constexpr double kCancelledLeeway = 256;
constexpr double kCancelledError = 1e-5;  // Of the largest input, or of 1.

double over(double error, double size) { return error == 0 ? 0 : error / std::max(size, 1e-300); }

/// One sample of one output, against which any number of others are measured.
class Ruler {
 public:
  Ruler(const Tensor& reference, const Survey& survey)
      : tensor_(reference.converted(DType::F32)),
        values_(tensor_.as<float>()),
        survey_(survey),
        own_(values_),
        faint_(survey.holds_probabilities() ? kFaintProbability : 0) {
    const bool enough = tensor_.count() >= kEnoughValues;
    ordinary_ = std::max(own_.ordinary, survey.usual().ordinary / (enough && own_.ordinary > 0 ? kQuietSample : 1));
    for (size_t axis = 0; axis < tensor_.shape().size() && tensor_.count() > 0; ++axis) {
      if (tensor_.shape()[axis] > 1) axes_.push_back({axis, field_energies(values_, tensor_.shape(), axis)});
    }
  }

  [[nodiscard]] bool is_zero() const { return own_.peak == 0; }

  /// Also gives the largest difference.
  Errors measure(const Tensor& other, double& largest_gap) const {
    const Tensor floats = other.converted(DType::F32);
    const std::span<const float> actual = floats.as<float>();
    const Sizes& usual = survey_.usual();
    const double peak = std::max({own_.peak, usual.peak, faint_});
    const double large = faint_ > 0 ? peak : std::min(peak, kLargeValue * ordinary_);
    const Tensor loud = loudness_of_values();
    const std::span<const float> loudness = loud.as<float>();
    Tensor apart(DType::F32, tensor_.shape());
    const std::span<float> gaps = apart.as<float>();
    struct Sums {
      double count = 0, squares = 0, largest = 0, peak = 0;
    };
    const auto compare = [&](int64_t first, int64_t end) {
      Sums own;
      for (int64_t i = first; i < end; ++i) {
        if (!std::isfinite(values_[i])) continue;
        const double gap = std::isfinite(actual[i]) ? std::abs(double{actual[i]} - values_[i]) : 0;
        gaps[i] = static_cast<float>(std::min(gap, 3e38));
        ++own.count;
        own.squares += gap * gap;
        own.largest = std::max(own.largest, gap);
        own.peak = std::max(own.peak, over(gap, std::max<double>(large, loudness[i])));
      }
      return own;
    };
    double count = 0;
    double squares = 0;
    Errors errors{};
    largest_gap = 0;
    for (const Sums& piece : map_pieces(tensor_.count(), compare)) {
      count += piece.count;
      squares += piece.squares;
      largest_gap = std::max(largest_gap, piece.largest);
      errors[kPeak] = std::max(errors[kPeak], piece.peak);
    }
    if (largest_gap == 0) return errors;
    const double error = std::sqrt(squares / count);
    errors[kWhole] =
        over(error, std::max({own_.rms, usual.rms, faint_ / std::sqrt(std::min(count, kElementsPerProbability))}));
    if (const double spread = std::max(own_.spread, usual.spread * std::max(1.0, over(own_.rms, usual.rms)));
        spread > 0 && 2 * count * survey_.samples() >= kEnoughValues) {
      // Faint probabilities, or certain ones, differ widely among themselves and mean the same.
      const bool saturated =
          faint_ > 0 && std::min(own_.mean, 1 - own_.mean) * std::min(count, kElementsPerProbability) < 2 * faint_;
      errors[kSpread] = saturated ? 0 : error / spread;
    }
    errors[kFields] = worst_field(gaps);
    faint_ > 0 ? errors[kOdds] = change_of_odds(actual) : errors[kOrdinary] = ordinary_error(gaps, loudness);
    return errors;
  }

 private:
  struct Axis {
    size_t number;
    std::vector<double> energies;  // By field.
  };

  /// A field that is quiet in this sample by chance is as loud as it usually is.
  [[nodiscard]] double field_size(const Axis& axis, size_t field) const {
    const std::span<const double> shares = survey_.field_shares({axis.number, std::ssize(axis.energies)});
    const double own = std::sqrt(axis.energies[field]);
    const double usual = shares.empty() ? 0 : shares[field] * std::max(own_.rms, survey_.usual().rms);
    // A field of zeros has no size of its own: it may lie just below a ReLU's edge.
    return own == 0 ? std::max(usual, ordinary_ / 4) : std::clamp(usual, own, kQuietField * own);
  }

  /// Each value's magnitude, or what its row, column and channel lead one to expect: a loud column crosses zero too.
  [[nodiscard]] Tensor loudness_of_values() const {
    const bool has_fields = own_.rms > 0 && std::isinf(own_.fill);
    std::vector<float> rows{1};
    std::vector<float> shares{has_fields ? static_cast<float>(own_.rms) : 0};  // Of the latest axis.
    for (const Axis& axis : axes_) {
      std::vector<float> finer;
      finer.reserve(rows.size() * shares.size());
      for (const float outer : rows) {
        for (const float share : shares) finer.push_back(outer * share);
      }
      rows = std::move(finer);
      shares.assign(axis.energies.size(), 0);
      for (size_t i = 0; i < shares.size() && has_fields; ++i)
        shares[i] = static_cast<float>(field_size(axis, i) / own_.rms);
    }
    Tensor result(DType::F32, tensor_.shape());
    const std::span<float> loudness = result.as<float>();
    const auto fill_rows = [&](int64_t first, int64_t end) {
      for (int64_t row = first, i = first * std::ssize(shares); row < end && i < result.count(); ++row) {
        for (const float share : shares) {
          loudness[i] = std::max(std::abs(values_[i]), std::min<float>(rows[row] * share, own_.peak));
          ++i;
        }
      }
    };
    for_pieces(std::ssize(rows), fill_rows, std::ssize(shares));
    return result;
  }

  /// Each value that is louder than an ordinary one is scaled down to that, and its error with it.
  [[nodiscard]] double ordinary_error(std::span<const float> gaps, std::span<const float> loudness) const {
    using Sums = std::array<double, 3>;
    const auto add = [&](int64_t first, int64_t end) {
      double errors = 0;
      double signal = 0;
      double count = 0;
      for (int64_t i = first; i < end; ++i) {
        const double size = std::abs(values_[i]);
        if (!(size < own_.fill) || (size == 0 && gaps[i] == 0)) continue;
        const double scale = loudness[i] > ordinary_ ? ordinary_ / loudness[i] : 1;
        errors += gaps[i] * scale * gaps[i] * scale;
        signal += size * scale * size * scale;
        ++count;
      }
      return Sums{errors, signal, count};
    };
    Sums all{};
    for (const Sums& piece : map_pieces(std::ssize(gaps), add))
      std::ranges::transform(all, piece, all.begin(), std::plus());
    const auto [errors, signal, count] = all;
    return over(std::sqrt(errors), std::max(std::sqrt(signal), std::sqrt(count) * ordinary_ / 4));
  }

  [[nodiscard]] double change_of_odds(std::span<const float> actual) const {
    double change = 0;
    double count = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      if (!(values_[i] >= kLeastProbability) || !std::isfinite(actual[i])) continue;
      change += std::abs(std::log(std::max<double>(actual[i], kLeastProbability / 10) / values_[i]));
      ++count;
    }
    return over(change, count);
  }

  /// The median error of the louder half of the fields.
  static double loud_fields_error(const std::vector<double>& errors, const std::vector<double>& energies) {
    std::vector<std::pair<double, double>> fields;
    for (size_t i = 0; i < errors.size(); ++i) {
      if (energies[i] > 0) fields.emplace_back(energies[i], errors[i]);
    }
    if (fields.empty()) return 0;
    const auto louder = fields.begin() + std::ssize(fields) / 2;
    std::nth_element(fields.begin(), louder, fields.end());
    const auto middle = louder + (fields.end() - louder - 1) / 2;
    std::nth_element(louder, middle, fields.end(), [](const auto& a, const auto& b) { return a.second < b.second; });
    return std::sqrt(middle->second);
  }

  [[nodiscard]] double worst_field(std::span<const float> gaps) const {
    const double least = std::max(kLeastField * ordinary_, faint_ / 5);
    double worst = 0;
    for (const Axis& axis : axes_) {
      const std::vector<double> errors = field_energies(gaps, tensor_.shape(), axis.number);
      const double noise = kFieldNoise * loud_fields_error(errors, axis.energies);
      for (size_t i = 0; i < errors.size(); ++i) {
        worst =
            std::max(worst, over(std::max(std::sqrt(errors[i]) - noise, 0.0), std::max(field_size(axis, i), least)));
      }
    }
    return worst;
  }

  Tensor tensor_;
  std::span<const float> values_;
  const Survey& survey_;
  Sizes own_;
  double faint_;
  double ordinary_ = 0;
  std::vector<Axis> axes_;
};

class NumberCheck final : public Check {
 public:
  NumberCheck(Subject output, double limit) : output_(std::move(output)), limit_(limit) {}

  void add(const Comparison& comparison) override {
    const Ruler ruler(comparison.reference[output_.index], *output_.survey);
    double largest_gap = 0;
    Errors errors = ruler.measure(comparison.actual[output_.index], largest_gap);
    if (!passes(errors) && passes(worst_)) {
      forgive_rounding(comparison, ruler, largest_gap, errors);
      forgiven_ += passes(errors) ? 1 : 0;
    }
    for (size_t i = 0; i < errors.size(); ++i) worst_[i] = std::max(worst_[i], errors[i]);
  }

  void finish(Verdict& verdict) const override {
    for (size_t i = 0; i < worst_.size(); ++i) {
      if (i == (output_.survey->holds_probabilities() ? kOrdinary : kOdds)) continue;
      record(verdict, output_.name + std::string(kYardsticks[i].suffix), kYardsticks[i].kind, worst_[i],
             limit_ * kYardsticks[i].leeway);
    }
    if (forgiven_ > 0) doubt_rounding(verdict, output_.name, forgiven_);
  }

 private:
  [[nodiscard]] bool passes(const Errors& errors) const {
    return std::ranges::equal(errors, kYardsticks,
                              [&](double error, const Yardstick& one) { return error <= limit_ * one.leeway; });
  }

  void forgive_rounding(const Comparison& comparison, const Ruler& ruler, double largest_gap, Errors& errors) const {
    double largest_input = 1;
    for (const Tensor& input : comparison.inputs) {
      if (input.type() == DType::F32) largest_input = std::max(largest_input, Sizes(input.as<float>()).ordinary);
    }
    const bool could_be_cancelled = largest_gap <= kCancelledError * largest_input;
    if (could_be_cancelled && ruler.is_zero()) return errors.fill(0);
    for (const Tensor& nudged : comparison.nudged(output_.index)) {
      const Errors noise = ruler.measure(nudged, largest_gap);
      if (could_be_cancelled && noise[kWhole] > limit_ && errors[kWhole] <= noise[kWhole] * kCancelledLeeway)
        return errors.fill(0);
      for (size_t i = 0; i < errors.size(); ++i) {
        if (errors[i] <= noise[i] * kNudgeLeeway) errors[i] = 0;
      }
    }
  }

  Subject output_;
  double limit_;
  Errors worst_{};
  int64_t forgiven_ = 0;
};

}  // namespace

std::unique_ptr<Check> number_check(Subject output, double limit) {
  return std::make_unique<NumberCheck>(std::move(output), limit);
}

}  // namespace pn::accuracy
