// Finds the values that a 16-bit type would overflow or blur.
#pragma once

#include "precision/layers.h"

namespace pn::precision {

/// FP16 must have room for this many times the largest magnitude that calibration saw.
inline constexpr float kHeadroom = 8;

class Hazards {
 public:
  Hazards(const Graph& graph, const Owners& owners, const Measurements& measured);

  /// Why a layer must not multiply this operand in `type`; empty if it may.
  [[nodiscard]] std::string against_factor(ValueId value, DType type) const;
  /// Whether an owner that no layer multiplies may be stored in `type`.
  [[nodiscard]] bool allow_storage(ValueId owner, DType type) const;
  [[nodiscard]] bool must_be_exact(ValueId owner) const { return exact_[owner]; }

 private:
  void mark_unbounded();
  void mark_exact();
  [[nodiscard]] bool is_rotation_table(ValueId owner) const;
  /// Negative where it is unknown.
  [[nodiscard]] float magnitude(ValueId owner) const;

  const Graph& graph_;
  const Owners& owners_;
  const Measurements& measured_;
  /// Squares, exponentials, long sums, counts and masks. Calm samples say little about how large these can get.
  std::vector<bool> unbounded_;
  /// What is rounded to a position or used as an angle, where a small relative error is a large absolute one.
  std::vector<bool> exact_;
  /// What follows no layer. It is cheap to keep, and nothing has normalised it yet.
  std::vector<bool> raw_;
  /// Sines, cosines, and what no node computes.
  std::vector<bool> waves_;
};

}  // namespace pn::precision
