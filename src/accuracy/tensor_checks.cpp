// Checks of class scores and embeddings, and those by a loss that the user names.
#include <algorithm>
#include <cmath>

#include "accuracy/checks.h"

namespace pn::accuracy {
namespace {

constexpr double kMaxScoreShift = 0.1;
constexpr double kWidestRange = 4;  // In ordinary values. A masked class must not make ties of all the others.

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
    const double lowest = -kWidestRange * Sizes(r.values.as<float>()).ordinary;
    for (int64_t i = 0; i < r.count; ++i) {
      const int64_t wanted = r.best(i);
      const double top = r.at(i, wanted);
      if (!std::isfinite(top)) continue;
      double least = top;
      for (int64_t k = 0; k < r.length; ++k) least = std::isfinite(r.at(i, k)) ? std::min(least, r.at(i, k)) : least;
      swaps_ += top - r.at(i, a.best(i)) > tie_ * std::max(top - std::max(least, lowest), std::abs(top)) ? 1 : 0;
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
