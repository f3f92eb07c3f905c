#include "tune/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace pn::tune {
namespace {

/// P(|t| < sqrt(freedom) tan(angle)), by the finite series for whole degrees of freedom.
double student_central(double angle, int freedom) {
  const double cosine = std::cos(angle);
  const bool odd = freedom % 2 == 1;
  double term = odd ? cosine : 1;
  double sum = 0;
  for (int power = odd ? 1 : 0; power <= freedom - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * (power + 1) / (power + 2);
  }
  return odd ? 2 / std::numbers::pi * (angle + std::sin(angle) * sum) : std::sin(angle) * sum;
}

}  // namespace

double mean(const std::vector<double>& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

double quantile(std::vector<double> samples, double share) {
  std::ranges::sort(samples);
  const double position = share * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)], position - std::floor(position));
}

Estimate trimmed_mean(std::vector<double> samples) {
  if (samples.size() == 1) return {samples.front(), INFINITY};
  std::ranges::sort(samples);
  const size_t cut = samples.size() / 5;
  const auto kept = static_cast<double>(samples.size() - 2 * cut);
  const double centre = mean({samples.begin() + cut, samples.end() - cut});
  // Yuen's error: the spread of the samples with their tails pulled in.
  const double low = samples[cut];
  const double high = samples[samples.size() - 1 - cut];
  for (double& sample : samples) sample = std::clamp(sample, low, high);
  const double middle = mean(samples);
  double squares = 0;
  for (const double sample : samples) squares += (sample - middle) * (sample - middle);
  return {centre, std::sqrt(squares / (kept * (kept - 1)))};
}

double student_limit(double tail, int freedom) {
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int step = 0; step < 50; ++step) {
    const double angle = (low + high) / 2;
    (student_central(angle, freedom) < 1 - 2 * tail ? low : high) = angle;
  }
  return std::sqrt(freedom) * std::tan(low);
}

}  // namespace pn::tune
