// What one output of the FP32 model is like over all the samples: what kind of values it holds, how large they usually
// are, and whether comparing with it can show anything.
#pragma once

#include <cmath>
#include <map>
#include <set>

#include "graph/tensor.h"

namespace pn::accuracy {

/// How large the finite values of one sample are.
struct Sizes {
  Sizes() = default;
  explicit Sizes(std::span<const float> values);

  double rms = 0;
  double peak = 0;
  double spread = 0;    // About the mean.
  double ordinary = 0;  // What most of them stay under, however loud a minority is.
  double mean = 0;
  double fill = INFINITY;  // Magnitudes from here up only mask their places, as -10,000 does among logits.
};

/// An axis of an output, and its extent. Each position along it is a field.
using FieldAxis = std::pair<size_t, int64_t>;

/// The mean square of the finite values in each field along `axis`.
std::vector<double> field_energies(std::span<const float> values, const Shape& shape, size_t axis);

class Survey {
 public:
  void add(const Tensor& reference);
  /// After the last sample.
  void finish();

  /// Of a usual sample: loud ones count only a few times as much as the others.
  [[nodiscard]] const Sizes& usual() const { return usual_; }
  /// Each field's usual share of its sample's RMS. Empty if no sample has this axis.
  [[nodiscard]] std::span<const double> field_shares(const FieldAxis& axis) const;
  [[nodiscard]] size_t samples() const { return samples_.size(); }

  /// A few whole numbers, such as a mask's or a map of classes.
  [[nodiscard]] bool holds_labels() const { return is_discrete_ && whole_values_.size() > 1; }
  /// From 0 to 1, and either reaching a size that matters or spanning orders of magnitude. A small rate does neither.
  [[nodiscard]] bool holds_probabilities() const;
  /// Completes "the FP32 model's output ...". Empty unless a wrong engine could well give the same values.
  [[nodiscard]] std::string blind_spot() const;

 private:
  struct Fields {
    std::vector<double> shares;
    double samples = 0;
  };

  std::vector<Sizes> samples_;
  Sizes usual_;
  std::map<FieldAxis, Fields> fields_;
  std::set<float> whole_values_;
  bool is_discrete_ = true;
  bool is_real_ = false;
  double least_ = INFINITY, most_ = -INFINITY;
  int64_t elements_ = 0, finite_ = 0, masked_ = 0;  // The last are -inf.
};

/// Fewer may all be small, or alike, by chance.
inline constexpr int64_t kEnoughValues = 16;
/// A probability that matters. An output counts as holding one among each kElementsPerProbability.
inline constexpr double kFaintProbability = 0.05;
inline constexpr double kElementsPerProbability = 1000;
/// Below this, FP16 holds too few digits to compare.
inline constexpr double kLeastProbability = 1e-5;

}  // namespace pn::accuracy
