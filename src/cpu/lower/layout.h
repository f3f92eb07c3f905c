// Decides where each computed value lies. Images are channels-last; a value that is bound for a Concat or a graph
// output is written there in the first place. These are only wishes: lowering copies whatever is not where it must be.
#pragma once

#include "cpu/lower/epilogue.h"
#include "cpu/runtime/program.h"

namespace pn::cpu {

struct Layout {
  std::vector<Shape> orders;   // By value: its axes from the outermost in memory. Empty for a free view.
  std::vector<Operand> homes;  // By value: set where it is a part of a larger buffer.
};

/// Adds the buffers of the graph's outputs and Concats to `program`.
Layout plan_layout(const Graph& graph, const Uses& uses, const std::vector<Epilogue>& epilogues, Decisions& decisions,
                   Program& program);

/// {0, 1, ..., rank - 1}
Shape row_major_order(size_t rank);
/// Whether none of its results ever has an element.
bool gives_nothing(const Graph& graph, const Node& node);
/// Whether the views are known to name the same elements in the same order.
bool same_elements(const View& a, const View& b);
/// `count` positions of one axis.
View part_of(View view, int64_t axis, const Size& first, const Size& count);
std::optional<View> reshaped(const View& view, const Sizes& shape);
View broadcast_to(const View& view, const Sizes& shape);

/// Fills in the arena. Buffers whose steps do not overlap share memory if `reuse` is set.
void plan_arena(Program& program, bool reuse);

}  // namespace pn::cpu
