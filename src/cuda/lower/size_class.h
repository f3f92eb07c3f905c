// A range of shapes is cut into classes by the work that a run does, since few tokens and many want different tiles and
// fusions. Its kernels are right at every size whose work lies within its bounds.
#pragma once

#include <functional>

#include "graph/graph.h"
#include "route/choices.h"

namespace pn::cuda {

struct SizeClass {
  int64_t most_work = INT64_MAX;
  /// Follows a layer's name in its sites. Empty for the class that holds the graph's own typical sizes.
  std::string suffix;
  /// Symbol values spread over the class. Its kernels are planned for the first.
  std::vector<std::vector<int64_t>> samples{{}};
  Size work;  // Of the centred graph.
  int64_t least_work = 0;

  [[nodiscard]] bool is_one_of_several() const { return least_work > 0 || most_work < INT64_MAX; }
  /// The same number wherever this class runs, with what the class knows of its bounds.
  [[nodiscard]] Size bounded(const Size& size) const;
  /// Over the samples. Shapes outside them may give less or more.
  [[nodiscard]] int64_t fewest(const Size& size) const;
  [[nodiscard]] int64_t most(const Size& size) const;
  [[nodiscard]] double mean(const std::function<double(SymbolValues)>& estimate) const;
  /// Its mean over its typical value. An estimate made at the typical sizes needs this to be comparable with means.
  [[nodiscard]] double growth(const Size& size) const;
  /// Tells it from other classes of the same graph, and is empty if sizes are fixed.
  [[nodiscard]] std::string key() const;
  /// The graph, with the first sample as its typical sizes.
  [[nodiscard]] Graph centred(const Graph& graph) const;
};

/// What picks the class. Where products with one number of rows do most of the work, as in a transformer, it is that
/// number. Otherwise it is what a run moves and multiplies, as bytes that would take as long.
Size work_of(const Graph& graph);

/// By rising work. A graph of fixed sizes has one.
std::vector<SizeClass> cut_into_classes(const Graph& graph, Choices& choices);

/// The products that a node sums.
Size multiply_adds_of(const Graph& graph, const Node& node);

}  // namespace pn::cuda
