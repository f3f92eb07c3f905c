// The symbols that a graph's sizes mention.
#pragma once

#include "graph/graph.h"

namespace pn {

/// Each once, by index: those of its inputs, those that its nodes define, and those of its regions.
std::vector<Symbol> symbols_of(const Graph& graph);
/// Those that a node mentions in its members and its regions, and does not define there.
std::vector<Symbol> symbols_read_by(const Node& node);
/// For each node, what it must wait for: its operands, and an output of each node that defines a symbol of its own.
/// Symbols in its operands' shapes need no mention, since their producers have waited.
std::vector<std::vector<ValueId>> prerequisites_of(const Graph& graph);

/// The graph with an expression in place of each symbol, regions included. Conditions that then always hold are
/// dropped. A symbol that a node defines may only be replaced by another symbol, or by the number that it will be.
Graph substituted(Graph graph, const std::function<Size(const Symbol&)>& replacement);
/// The graph at these values. Symbols past their end stay open.
Graph fixed_at(Graph graph, SymbolValues values);

/// Each symbol's typical value, by index.
std::vector<int64_t> typical_values(const std::vector<Symbol>& symbols);

/// Finds the values of the symbols in `sizes`, each a * symbol + b, at which they are `shape`. Other sizes are only
/// compared, after those. `values` grows as needed, and holds kUnsolved for what is not yet known. False if there are
/// no such values within the symbols' bounds.
bool solve_sizes(const Sizes& sizes, const Shape& shape, std::vector<int64_t>& values);
inline constexpr int64_t kUnsolved = INT64_MIN;

}  // namespace pn
