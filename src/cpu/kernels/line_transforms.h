// The matrices of F(4, r), which gives four outputs of a filter of r taps as output ((weights g) * (input d)).
#pragma once

namespace pn::cpu {

constexpr int kLineTile = 4;
constexpr int kMostLinePoints = 8;

/// By Toom and Cook's method, at r + 3 points of which the last is infinity.
struct LineTransforms {
  float input[kMostLinePoints][kMostLinePoints]{};
  float weights[kMostLinePoints][kMostLinePoints]{};
  float output[kLineTile][kMostLinePoints]{};

  constexpr explicit LineTransforms(int points) {
    constexpr double kPoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};
    const int last = points - 1;
    for (int j = 0; j < points; ++j) {
      double polynomial[kMostLinePoints] = {1};  // Whose roots are the other finite points.
      double value = 1;                          // At this one.
      for (int other = 0; other < last; ++other) {
        if (other == j) continue;
        for (int i = last; i >= 0; --i)
          polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - kPoints[other] * polynomial[i];
        if (j < last) value *= kPoints[j] - kPoints[other];
      }
      double power = 1;
      for (int i = 0; i < points; ++i, power *= j < last ? kPoints[j] : 0) {
        input[j][i] = static_cast<float>(polynomial[i]);
        weights[j][i] = static_cast<float>(j < last ? power / value : i == points - kLineTile);
        if (i < kLineTile) output[i][j] = static_cast<float>(j < last ? power : i == kLineTile - 1);
      }
    }
  }
};

}  // namespace pn::cpu
