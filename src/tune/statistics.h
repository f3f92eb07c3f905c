// The few estimates that the tuner's decisions rest on.
#pragma once

#include <vector>

namespace pn::tune {

struct Estimate {
  double value = 0;
  double error = 0;  // The standard error.
};

/// These take at least one sample.
double mean(const std::vector<double>& samples);
double quantile(std::vector<double> samples, double share);
/// The mean of the middle 60%, which a few disturbed timings do not move. The error is infinite for one sample.
Estimate trimmed_mean(std::vector<double> samples);

/// The value that Student's t with `freedom` degrees exceeds with probability `tail`.
double student_limit(double tail, int freedom);

}  // namespace pn::tune
