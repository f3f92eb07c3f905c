#include "precision/calibrators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace pn::precision {
namespace {

constexpr int kHalfBins = Statistics::kBins / 2;

Range whole_range(const Statistics& statistics) {
  return {std::min(statistics.lowest, 0.0F), std::max(statistics.highest, 0.0F)};
}

Range clipped_at(const Statistics& statistics, double threshold) {
  const Range whole = whole_range(statistics);
  return {std::max<float>(whole.low, -threshold), std::min<float>(whole.high, threshold)};
}

double bin_width(const Statistics& statistics) { return double{statistics.reach} / kHalfBins; }

std::vector<double> magnitude_histogram(const Statistics& statistics) {
  std::vector<double> counts(kHalfBins);
  for (int bin = 0; bin < kHalfBins; ++bin) {
    counts[bin] = double(statistics.histogram[kHalfBins + bin]) + statistics.histogram[kHalfBins - 1 - bin];
  }
  return counts;
}

Range percentile_range(const Statistics& statistics) {
  constexpr double kClippedShare = 1e-5;
  const std::vector<double> counts = magnitude_histogram(statistics);
  double spare = std::accumulate(counts.begin(), counts.end(), 0.0) * kClippedShare;
  int kept = kHalfBins;
  while (kept > 1 && (spare -= counts[kept - 1]) >= 0) --kept;
  return clipped_at(statistics, kept * bin_width(statistics));
}

/// The Kullback-Leibler divergence between the first `kept` bins, with the rest piled on the last of them, and those
/// bins blurred to 128 levels.
double divergence(const std::vector<double>& counts, int kept) {
  constexpr int kLevels = 128;
  const double inside = std::accumulate(counts.begin(), counts.begin() + kept, 0.0);
  const double total = std::accumulate(counts.begin() + kept, counts.end(), inside);
  double sum = 0;
  for (int level = 0; level < kLevels; ++level) {
    const auto first = counts.begin() + level * kept / kLevels;
    const auto last = counts.begin() + (level + 1) * kept / kLevels;
    const double used = std::count_if(first, last, [](double count) { return count > 0; });
    const double blurred = std::max(std::accumulate(first, last, 0.0) / std::max(used, 1.0), 0.1);
    for (auto bin = first; bin != last; ++bin) {
      const double exact = *bin + (bin + 1 == counts.begin() + kept ? total - inside : 0);
      if (exact > 0) sum += exact / total * std::log(exact / total * std::max(inside, 1.0) / blurred);
    }
  }
  return sum;
}

Range entropy_range(const Statistics& statistics) {
  std::vector<double> counts = magnitude_histogram(statistics);
  counts[0] = counts[1];  // The zeros of a ReLU are exact on every grid, and would drown everything else.
  std::pair<double, int> best{INFINITY, kHalfBins};
  for (int kept = 128; kept <= kHalfBins; kept += 8) best = std::min(best, {divergence(counts, kept), kept});
  return clipped_at(statistics, best.second * bin_width(statistics));
}

Range least_error_range(const Statistics& statistics, DType type) {
  constexpr int kCandidates = 48;
  std::pair<double, double> best{INFINITY, statistics.magnitude()};
  for (int candidate = 0; candidate < kCandidates; ++candidate) {
    const double threshold = statistics.magnitude() * std::exp2(-candidate / 12.0);
    const Grid grid = grid_over(clipped_at(statistics, threshold), type);
    const Range range = grid.range();
    double error = 0;
    for (int bin = 0; bin < Statistics::kBins; ++bin) {
      if (statistics.histogram[bin] == 0) continue;
      const double value = statistics.bin_centre(bin);
      const double clipped = value - std::clamp<double>(value, range.low, range.high);
      const double rounded = bin == kHalfBins ? 0 : double{grid.scale} * grid.scale / 12;
      error += statistics.histogram[bin] * (clipped * clipped + rounded);
    }
    best = std::min(best, {error, threshold});
  }
  return clipped_at(statistics, best.second);
}

/// Up to 7 significant bits, so that the last bits of a measurement seldom reach the engine.
float rounded_up(float scale) {
  int exponent = 0;
  const float fraction = std::frexp(scale, &exponent);
  return std::ldexp(std::ceil(fraction * 128) / 128, exponent);
}

}  // namespace

Range Grid::range() const {
  if (type == DType::F8E4M3) return {-448 * scale, 448 * scale};
  const auto first = static_cast<float>((type == DType::U8 ? 0 : -128) - zero_point);
  return {first * scale, (first + 255) * scale};
}

Range calibrated_range(const Statistics& statistics, Calibrator calibrator, DType type) {
  // A float's steps shrink towards zero, so clipping gains it nothing.
  if (statistics.histogram.empty() || statistics.magnitude() == 0 || is_float(type)) return whole_range(statistics);
  switch (calibrator) {
    case Calibrator::Percentile:
      return percentile_range(statistics);
    case Calibrator::Entropy:
      return entropy_range(statistics);
    case Calibrator::LeastError:
      return least_error_range(statistics, type);
    default:
      return whole_range(statistics);
  }
}

Grid grid_over(Range range, DType type) {
  const float magnitude = std::max(-range.low, range.high);
  if (!(magnitude > 1e-30F)) return {type};
  if (type != DType::U8) return {type, rounded_up(magnitude / (type == DType::I8 ? 127.0F : 448.0F))};
  const float scale = rounded_up(range.high / 255 - range.low / 255);
  return {type, scale, static_cast<int32_t>(std::lround(-range.low / scale))};
}

}  // namespace pn::precision
