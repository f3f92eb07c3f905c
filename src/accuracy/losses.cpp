#include "accuracy/losses.h"

#include <algorithm>
#include <cmath>

#include "base/pieces.h"

namespace pn::accuracy {
namespace {

/// Calls visit(index, actual, reference) for the elements [first, end), as doubles.
template <class Visit>
void for_each_pair(const Tensor& actual, const Tensor& reference, int64_t first, int64_t end, const Visit& visit) {
  PN_CHECK(actual.count() == reference.count());
  if (actual.type() == DType::F32 && reference.type() == DType::F32) {
    const auto a = actual.as<float>();
    const auto r = reference.as<float>();
    for (int64_t i = first; i < end; ++i) visit(i, a[i], r[i]);
  } else {
    for (int64_t i = first; i < end; ++i) visit(i, actual.real(i), reference.real(i));
  }
}

}  // namespace

Loss parse_loss(std::string_view text) {
  constexpr std::array<std::string_view, 5> kSpellings{"l0", "l1", "l2", "lInf", "cos"};
  const auto* found = std::ranges::find(kSpellings, text);
  if (found == kSpellings.end()) fail("Unknown accuracy algorithm '{}'. Use l0, l1, l2, lInf or cos.", text);
  return static_cast<Loss>(found - kSpellings.begin());
}

std::string_view name_of(Loss loss) {
  constexpr std::array<std::string_view, 5> kNames{"L0", "L1", "L2", "LInf", "Cosine"};
  return kNames.at(static_cast<size_t>(loss));
}

int64_t first_stray(const Tensor& actual, const Tensor& reference) {
  const auto strays = map_pieces(actual.count(), [&](int64_t first, int64_t end) {
    int64_t stray = -1;
    for_each_pair(actual, reference, first, end, [&](int64_t index, double a, double r) {
      if (std::isfinite(a - r) || stray >= 0) return;
      const bool shared = a == r || (std::isnan(a) && std::isnan(r));
      if (!shared && !(std::isfinite(a) && std::isfinite(r))) stray = index;
    });
    return stray;
  });
  const auto found = std::ranges::find_if(strays, [](int64_t stray) { return stray >= 0; });
  return found == strays.end() ? -1 : *found;
}

double compute_loss(Loss loss, const Tensor& actual, const Tensor& reference, Tolerance tolerance) {
  if (first_stray(actual, reference) >= 0) return INFINITY;
  // A double cannot tell large 64-bit integers apart.
  const bool wide = actual.type() == reference.type() && !is_float(actual.type()) && size_of(actual.type()) == 8;
  double misses = 0;
  double sum = 0;
  double squares = 0;
  double largest = 0;
  double dot = 0;
  double actual_squares = 0;
  double reference_squares = 0;
  for_each_pair(actual, reference, 0, actual.count(), [&](int64_t index, double a, double r) {
    if (!std::isfinite(r)) return;
    double gap = std::abs(a - r);
    if (wide && gap == 0) {
      gap = std::abs(
          static_cast<double>(static_cast<int64_t>(actual.as<uint64_t>()[index] - reference.as<uint64_t>()[index])));
    }
    misses += gap > double{tolerance.absolute} + double{tolerance.relative} * std::abs(r) ? 1 : 0;
    sum += gap;
    squares += gap * gap;
    largest = std::max(largest, gap);
    dot += a * r;
    actual_squares += a * a;
    reference_squares += r * r;
  });
  if (largest == 0) return 0;
  const auto count = static_cast<double>(actual.count());
  const double norms = std::sqrt(actual_squares) * std::sqrt(reference_squares);
  switch (loss) {
    case Loss::L0:
      return misses / count;
    case Loss::L1:
      return sum / count;
    case Loss::L2:
      return squares / count;
    case Loss::LInf:
      return largest;
    default:
      return norms < 1e-12 || !std::isfinite(norms) ? 1 : 1 - dot / norms;
  }
}

}  // namespace pn::accuracy
