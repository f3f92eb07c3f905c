// Checks that compare an output with its reference element by element.
#include <algorithm>
#include <cmath>

#include "accuracy/checks.h"

namespace pn::accuracy {
namespace {

// A fault in a few elements, or in one small field beside large ones, hides in the error of a whole tensor. These are
// judged apart, with limits this many times wider.
constexpr double kLocalLeeway = 12;
constexpr double kLeastFieldSize = 1e-3;  // Fields with a smaller root mean square count as this large.
// An output of probabilities counts as holding at least one this large, among each so many elements.
constexpr double kFaintProbability = 0.05;
constexpr double kElementsPerProbability = 1000;
constexpr double kMaxScoreShift = 0.1;

/// An output as vectors: along the channels of an image, else along the last axis.
struct Vectors {
  explicit Vectors(const Tensor& output) : values(output.converted(DType::F32)) {
    const Shape& shape = output.shape();
    if (shape.empty() || output.count() == 0) return;
    length = shape.size() == 4 ? shape[1] : shape.back();
    step = shape.size() == 4 ? shape[2] * shape[3] : 1;
    count = output.count() / length;
  }
  [[nodiscard]] double at(int64_t vector, int64_t position) const {
    return reinterpret_cast<const float*>(values.data())[(vector / step * length + position) * step + vector % step];
  }
  [[nodiscard]] int64_t best(int64_t vector) const {
    int64_t found = 0;
    for (int64_t i = 1; i < length; ++i) found = at(vector, i) > at(vector, found) ? i : found;
    return found;
  }

  Tensor values;
  int64_t length = 1, step = 1, count = 0;
};

class OutputCheck : public Check {
 public:
  OutputCheck(Subject output, double limit) : output_(std::move(output)), limit_(limit) {}
  void add(const Comparison& comparison) override {
    compare(comparison.actual[output_.index], comparison.reference[output_.index]);
  }

 protected:
  virtual void compare(const Tensor& actual, const Tensor& reference) = 0;

  Subject output_;
  double limit_;
};

struct Energy {
  double error = 0;
  double signal = 0;
  double count = 0;

  [[nodiscard]] double ratio(double least_signal) const {
    return error == 0 ? 0 : std::sqrt(error / std::max({signal, least_signal, 1e-300}));
  }
};

class RelativeErrorCheck final : public OutputCheck {
 public:
  using OutputCheck::OutputCheck;

  void finish(Verdict& verdict) const override {
    // A sample whose output is nearly empty is judged on the scale of the others.
    double typical = 0;
    for (const Energy& sample : samples_) typical += sample.signal / static_cast<double>(samples_.size());
    // Probabilities that are all faint change by large factors when their logits round, and mean the same.
    const double faint = least_value_ >= 0 && peak_value_ <= 1 ? kFaintProbability : 0;
    double worst = 0;
    for (const Energy& sample : samples_) {
      const double least_signal = faint * faint * std::max(1.0, sample.count / kElementsPerProbability);
      worst = std::max(worst, sample.ratio(std::max(typical, least_signal)));
    }
    record(verdict, output_.name, "relative error", worst, limit_);
    record(verdict, output_.name + "/peak", "largest error over largest value",
           peak_error_ == 0 ? 0 : peak_error_ / std::max({peak_value_, faint, 1e-300}), limit_ * kLocalLeeway);
    if (fields_.size() < 2) return;
    worst = 0;
    for (const Energy& field : fields_) {
      worst = std::max(worst, field.ratio(field.count * kLeastFieldSize * kLeastFieldSize));
    }
    record(verdict, output_.name + "/fields", "relative error of the worst field", worst, limit_ * kLocalLeeway);
  }

 private:
  void compare(const Tensor& actual, const Tensor& reference) override {
    const Tensor a = actual.converted(DType::F32);
    const Tensor r = reference.converted(DType::F32);
    // A table of many rows has its fields along the shorter of its two axes.
    const Shape& shape = r.shape();
    const bool is_table = shape.size() == 3 && std::max(shape[1], shape[2]) >= 64 && r.count() > 0;
    const size_t field_count = is_table ? std::min(shape[1], shape[2]) : 1;
    const int64_t run = !is_table ? r.count() : shape[1] < shape[2] ? shape[2] : 1;
    fields_.resize(std::max(fields_.size(), field_count));
    Energy sample;
    const float* const got = a.as<float>().data();
    const float* const wanted = r.as<float>().data();
    size_t field = 0;
    for (int64_t start = 0; start < r.count(); start += run, field = field + 1 == field_count ? 0 : field + 1) {
      const Energy part = measure(got + start, wanted + start, run);
      for (Energy* total : {&sample, &fields_[field]}) {
        *total = {total->error + part.error, total->signal + part.signal, total->count + part.count};
      }
    }
    samples_.push_back(sample);
  }

  Energy measure(const float* actual, const float* reference, int64_t count) {
    Energy energy{.count = static_cast<double>(count)};
    double peak_error = peak_error_;
    double peak_value = peak_value_;
    double least_value = least_value_;
    for (int64_t i = 0; i < count; ++i) {
      const double wanted = reference[i];
      if (!std::isfinite(wanted)) continue;
      const double gap = actual[i] - wanted;
      energy.error += gap * gap;
      energy.signal += wanted * wanted;
      peak_error = std::max(peak_error, std::abs(gap));
      peak_value = std::max(peak_value, std::abs(wanted));
      least_value = std::min(least_value, wanted);
    }
    peak_error_ = peak_error;
    peak_value_ = peak_value;
    least_value_ = least_value;
    return energy;
  }

  std::vector<Energy> samples_, fields_;
  double peak_error_ = 0, peak_value_ = 0, least_value_ = 0;
};

class MismatchCheck final : public OutputCheck {
 public:
  using OutputCheck::OutputCheck;
  void finish(Verdict& verdict) const override {
    record(verdict, output_.name, "share of differing elements", different_ / std::max(total_, 1.0), limit_);
  }

 private:
  void compare(const Tensor& actual, const Tensor& reference) override {
    for (int64_t i = 0; i < reference.count(); ++i) different_ += actual.integer(i) != reference.integer(i) ? 1 : 0;
    total_ += static_cast<double>(reference.count());
  }

  double different_ = 0, total_ = 0;
};

class Top1Check final : public OutputCheck {
 public:
  Top1Check(Subject output, double limit, double tie, bool screening)
      : OutputCheck(std::move(output), limit), tie_(tie), screening_(screening) {}

  void finish(Verdict& verdict) const override {
    const double total = std::max(total_, 1.0);
    const double noise = screening_ ? 2 * std::sqrt(limit_ / total) + 1 / total : 0;
    record(verdict, output_.name + "/top1", "top-1 disagreement", swaps_ / total, limit_ + std::min(noise, 0.5) + 1e-9);
    if (tie_ > 0) return;
    record(verdict, output_.name + "/confidence", "change in the size of the best scores",
           signal_ > 0 ? std::abs(product_ / signal_ - 1) : 0, kMaxScoreShift);
    mention(verdict, fmt::format("top-1 agreement {:.2f}%", 100 * (1 - swaps_ / total)));
  }

 private:
  void compare(const Tensor& actual, const Tensor& reference) override {
    const Vectors a(actual);
    const Vectors r(reference);
    for (int64_t i = 0; i < r.count; ++i) {
      const int64_t wanted = r.best(i);
      const double top = r.at(i, wanted);
      if (!std::isfinite(top)) continue;
      double least = top;
      for (int64_t k = 0; k < r.length; ++k) least = std::isfinite(r.at(i, k)) ? std::min(least, r.at(i, k)) : least;
      swaps_ += top - r.at(i, a.best(i)) > tie_ * std::max(top - least, std::abs(top)) ? 1 : 0;
      product_ += a.at(i, wanted) * top;
      signal_ += top * top;
      ++total_;
    }
  }

  double tie_;
  bool screening_;
  double swaps_ = 0, total_ = 0, product_ = 0, signal_ = 0;
};

class CosineCheck final : public OutputCheck {
 public:
  using OutputCheck::OutputCheck;
  void finish(Verdict& verdict) const override {
    record(verdict, output_.name + "/cosine", "1 - cosine", worst_, limit_ + 1e-12);
    mention(verdict, fmt::format("cosine at least {:.5f}", 1 - worst_));
  }

 private:
  void compare(const Tensor& actual, const Tensor& reference) override {
    const Vectors a(actual);
    const Vectors r(reference);
    for (int64_t i = 0; i < r.count; ++i) {
      double product = 0;
      double actual_squares = 0;
      double reference_squares = 0;
      for (int64_t k = 0; k < r.length; ++k) {
        if (!std::isfinite(r.at(i, k))) continue;
        product += a.at(i, k) * r.at(i, k);
        actual_squares += a.at(i, k) * a.at(i, k);
        reference_squares += r.at(i, k) * r.at(i, k);
      }
      const double norms = std::sqrt(actual_squares * reference_squares);
      worst_ = std::max(worst_, norms > 0 ? 1 - product / norms : actual_squares == reference_squares ? 0 : 1);
    }
  }

  double worst_ = 0;
};

/// trtexec's rule: the worst sample's loss must lie strictly below the threshold.
class ThresholdCheck final : public Check {
 public:
  using Function = std::function<double(const Comparison&)>;
  ThresholdCheck(std::string name, std::string_view kind, double threshold, Function loss)
      : name_(std::move(name)), kind_(kind), threshold_(threshold), loss_(std::move(loss)) {}

  void add(const Comparison& comparison) override {
    const double loss = loss_(comparison);
    worst_ = std::isnan(loss) ? INFINITY : std::max(worst_, loss);
  }
  void finish(Verdict& verdict) const override {
    verdict.measures.push_back({name_, kind_, worst_, threshold_, worst_ < threshold_});
  }

 private:
  std::string name_, kind_;
  double threshold_;
  Function loss_;
  double worst_ = 0;
};

}  // namespace

std::unique_ptr<Check> relative_error_check(Subject output, double limit) {
  return std::make_unique<RelativeErrorCheck>(std::move(output), limit);
}

std::unique_ptr<Check> mismatch_check(Subject output, double limit) {
  return std::make_unique<MismatchCheck>(std::move(output), limit);
}

std::unique_ptr<Check> top1_check(Subject output, double limit, double tie, bool screening) {
  return std::make_unique<Top1Check>(std::move(output), limit, tie, screening);
}

std::unique_ptr<Check> cosine_check(Subject output, double limit) {
  return std::make_unique<CosineCheck>(std::move(output), limit);
}

std::unique_ptr<Check> loss_check(Subject output, const GateOptions& options,
                                  std::vector<std::optional<Tensor>> expected) {
  auto loss = [index = output.index, &options, expected = std::move(expected)](const Comparison& comparison) {
    std::optional<Tensor> wanted;
    if (expected.empty()) wanted = comparison.reference[index];
    if (comparison.sample < expected.size()) wanted = expected[comparison.sample];
    if (wanted && wanted->count() != comparison.actual[index].count()) return double{INFINITY};
    return wanted ? compute_loss(options.loss, comparison.actual[index], *wanted, options.tolerance) : 0;
  };
  const auto threshold = static_cast<float>(options.threshold.value_or(0));
  return std::make_unique<ThresholdCheck>(std::move(output.name), name_of(options.loss), threshold, std::move(loss));
}

std::unique_ptr<Check> metric_check(const GateOptions& options) {
  return std::make_unique<ThresholdCheck>(
      "metric", "loss", options.threshold.value_or(0),
      [&options](const Comparison& comparison) { return options.metric(comparison.actual, comparison.reference); });
}

}  // namespace pn::accuracy
