#include "accuracy/survey.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/pieces.h"

namespace pn::accuracy {
namespace {

constexpr int kBinsPerOctave = 4;
constexpr int kMagnitudeShift = 21;       // From a float's bits to its bin.
constexpr double kOrdinaryQuartiles = 8;  // 2.5 deviations of a normal distribution.
constexpr double kLoudSampleQuartiles = 4;
constexpr double kLeastFill = 1000;
constexpr int kOctavesBelowFill = 5;
constexpr size_t kMostLabels = 32;

using Magnitudes = std::array<int64_t, 256 * kBinsPerOctave>;

int bin_of(float value) { return static_cast<int>(std::bit_cast<uint32_t>(std::abs(value)) >> kMagnitudeShift); }
double bin_start(int bin) { return std::bit_cast<float>(static_cast<uint32_t>(bin) << kMagnitudeShift); }

/// Takes out of `counts` the loudest octave, if it is huge and stands far above all others. Returns where it starts.
double remove_fill(Magnitudes& counts, double peak) {
  if (peak < kLeastFill) return INFINITY;
  const int start = bin_of(static_cast<float>(peak)) - kBinsPerOctave;
  const auto is_used = [](int64_t count) { return count > 0; };
  auto* const gap = counts.begin() + start - kOctavesBelowFill * kBinsPerOctave;
  if (std::any_of(gap, counts.begin() + start, is_used) || std::none_of(counts.begin() + 1, gap, is_used))
    return INFINITY;
  std::fill(counts.begin() + start, counts.end(), 0);
  return bin_start(start);
}

/// Zeros are left out.
double lower_quartile(const Magnitudes& counts) {
  int64_t rest = std::accumulate(counts.begin() + 1, counts.end(), int64_t{0}) / 4;
  for (int bin = 1; bin < std::ssize(counts); ++bin) {
    if ((rest -= counts[bin]) < 0) return bin_start(bin);
  }
  return 0;
}

/// Samples of few values are often small by chance, so there the median serves for the quartile.
double usual_size(const std::vector<Sizes>& samples, double Sizes::*member, bool few_values) {
  std::vector<double> sizes;
  for (const Sizes& sample : samples) {
    if (sample.*member > 0) sizes.push_back(sample.*member);
  }
  if (sizes.empty()) return 0;
  std::ranges::sort(sizes);
  const double most = kLoudSampleQuartiles * sizes[(sizes.size() - 1) / (few_values ? 2 : 4)];
  double squares = 0;
  for (const double size : sizes) squares += std::pow(std::min(size, most), 2);
  return std::sqrt(squares / static_cast<double>(sizes.size()));
}

}  // namespace

Sizes::Sizes(std::span<const float> values) {
  struct Tally {
    Magnitudes counts{};
    double sum = 0;
    float peak = 0;
  };
  const auto tally = [&](int64_t first, int64_t end) {
    Tally own;
    for (const float value : values.subspan(first, end - first)) {
      if (!std::isfinite(value)) continue;
      ++own.counts[bin_of(value)];
      own.sum += value;
      own.peak = std::max(own.peak, std::abs(value));
    }
    return own;
  };
  Magnitudes counts{};
  for (const Tally& piece : map_pieces(std::ssize(values), tally)) {
    std::ranges::transform(counts, piece.counts, counts.begin(), std::plus());
    mean += piece.sum;
    peak = std::max<double>(peak, piece.peak);
  }
  const auto count = double(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
  if (count == 0) return;
  mean /= count;
  const auto square = [&](int64_t first, int64_t end) {
    double sum = 0;
    for (const float value : values.subspan(first, end - first))
      sum += std::isfinite(value) ? (value - mean) * (value - mean) : 0;
    return sum;
  };
  for (const double piece : map_pieces(std::ssize(values), square)) spread += piece;
  spread = std::sqrt(spread / count);
  rms = std::hypot(mean, spread);
  fill = remove_fill(counts, peak);
  ordinary = std::min(peak, kOrdinaryQuartiles * lower_quartile(counts));
}

std::vector<double> field_energies(std::span<const float> values, const Shape& shape, size_t axis) {
  const int64_t run = dense_strides(shape)[axis];
  std::vector<double> energies(shape[axis]);
  const auto add_fields = [&](int64_t first, int64_t end) {
    for (int64_t start = 0; start < std::ssize(values); start += run * shape[axis]) {
      for (int64_t field = first; field < end; ++field) {
        double energy = energies[field];
        for (const float value : values.subspan(start + field * run, run))
          energy += std::isfinite(value) ? double{value} * value : 0;
        energies[field] = energy;
      }
    }
  };
  // Threads that took neighbouring elements would each read all memory.
  const int64_t of_field = std::ssize(values) / std::max<int64_t>(shape[axis], 1);
  for_pieces(shape[axis], add_fields, std::min(of_field, kPieceElements * run / 16));
  for (double& energy : energies) energy *= static_cast<double>(energies.size()) / static_cast<double>(values.size());
  return energies;
}

void Survey::add(const Tensor& reference) {
  const Tensor floats = reference.converted(DType::F32);
  const std::span<const float> values = floats.as<float>();
  const Sizes& sizes = samples_.emplace_back(values);
  is_real_ = is_float(reference.type());
  elements_ += reference.count();
  struct Bounds {
    int64_t masked = 0, finite = 0;
    float least = INFINITY, most = -INFINITY;
  };
  const auto bound = [&](int64_t first, int64_t end) {
    Bounds own;
    for (const float value : values.subspan(first, end - first)) {
      own.masked += value == -INFINITY ? 1 : 0;
      if (!std::isfinite(value)) continue;
      ++own.finite;
      own.least = std::min(own.least, value);
      own.most = std::max(own.most, value);
    }
    return own;
  };
  for (const Bounds& piece : map_pieces(std::ssize(values), bound)) {
    masked_ += piece.masked;
    finite_ += piece.finite;
    least_ = std::min<double>(least_, piece.least);
    most_ = std::max<double>(most_, piece.most);
  }
  float previous = NAN;
  for (const float value : values) {
    if (!is_discrete_) break;
    if (!std::isfinite(value) || std::exchange(previous, value) == value) continue;
    whole_values_.insert(value);
    is_discrete_ = value == std::floor(value) && whole_values_.size() <= kMostLabels;
  }
  for (size_t axis = 0; axis < reference.shape().size() && sizes.rms > 0; ++axis) {
    if (reference.shape()[axis] < 2) continue;
    const std::vector<double> energies = field_energies(values, reference.shape(), axis);
    Fields& fields = fields_[{axis, reference.shape()[axis]}];
    fields.shares.resize(energies.size());
    ++fields.samples;
    for (size_t i = 0; i < energies.size(); ++i) fields.shares[i] += std::sqrt(energies[i]) / sizes.rms;
  }
}

void Survey::finish() {
  for (auto& [axis, fields] : fields_) {
    for (double& share : fields.shares) share /= fields.samples;
  }
  for (double Sizes::*member : {&Sizes::rms, &Sizes::peak, &Sizes::spread, &Sizes::ordinary}) {
    usual_.*member = usual_size(samples_, member, elements_ < kEnoughValues * std::ssize(samples_));
  }
  // An output of a few values varies mostly from sample to sample. The quartiles are 1.35 deviations apart.
  std::vector<double> means(samples_.size());
  std::ranges::transform(samples_, means.begin(), &Sizes::mean);
  std::ranges::sort(means);
  usual_.spread = std::hypot(usual_.spread, (means[means.size() * 3 / 4] - means[means.size() / 4]) / 1.35);
}

std::span<const double> Survey::field_shares(const FieldAxis& axis) const {
  const auto found = fields_.find(axis);
  return found == fields_.end() ? std::span<const double>() : found->second.shares;
}

bool Survey::holds_probabilities() const {
  return is_real_ && least_ >= 0 && most_ <= 1 && (most_ >= kFaintProbability || most_ > 10 * usual_.ordinary);
}

std::string Survey::blind_spot() const {
  const int64_t lost = elements_ - finite_ - masked_;
  if (elements_ == 0) return "is empty";
  if (finite_ == 0) return "holds only NaN or infinity";
  if (least_ == 0 && most_ == 0) return "holds only zeros";
  if (least_ == most_ && finite_ > 2) return fmt::format("holds only the value {:g}", most_);
  if (holds_probabilities() && most_ < kLeastProbability)
    return fmt::format("holds only probabilities up to {:.1g}", most_);
  if (lost == 0) return "";
  return fmt::format("is NaN or infinite in {:.3g}% of its elements",
                     100.0 * static_cast<double>(lost) / static_cast<double>(elements_));
}

}  // namespace pn::accuracy
