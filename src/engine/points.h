// Chooses shapes in a range to check or to time. Each is a point that the model takes, and the choice is repeatable.
#pragma once

#include <functional>

#include "runtime/solver.h"

namespace pn::engine {

/// Whether a run at that point is cheap enough.
using Affordable = std::function<bool(const Point&)>;

/// The bottom and the top. If the top is too dear: the top of each dimension, with the others as large as may be.
std::vector<Point> range_ends(const Solver& range, const Affordable& affordable);
/// Evenly spread on a logarithmic scale, with all dimensions growing together.
std::vector<Point> spread_points(const Solver& range, int count);
/// Each dimension drawn apart, on that scale. There may be fewer than `count`.
std::vector<Point> random_points(const Solver& range, int count);
/// Nothing if there are more than `limit`.
std::vector<Point> all_points(const Solver& range, int64_t limit);
/// Both sides of each edge between size classes.
std::vector<Point> class_edges(const Solver& range, const std::function<int(const Point&)>& class_of);

}  // namespace pn::engine
