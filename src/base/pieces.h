// Loops over many elements, on all cores. The pieces do not depend on the number of cores, so neither do sums.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "base/parallel.h"

namespace pn {

inline constexpr int64_t kPieceElements = 1 << 17;

/// Calls body(first, end) for pieces of [0, count). An item stands for `weight` elements.
template <class Body>
void for_pieces(int64_t count, const Body& body, int64_t weight = 1) {
  const int64_t step = std::max<int64_t>(kPieceElements / std::max<int64_t>(weight, 1), 1);
  if (count <= step) return body(int64_t{0}, count);
  parallel_for((count + step - 1) / step,
               [&](int64_t piece) { body(piece * step, std::min(count, (piece + 1) * step)); });
}

/// What body(first, end) returns for each piece, in order. There is at least one.
template <class Body>
auto map_pieces(int64_t count, const Body& body) {
  std::vector<std::invoke_result_t<Body, int64_t, int64_t>> results(std::max<int64_t>(count - 1, 0) / kPieceElements +
                                                                    1);
  for_pieces(count, [&](int64_t first, int64_t end) { results[first / kPieceElements] = body(first, end); });
  return results;
}

}  // namespace pn
