// A graph as flat blocks, which a back end can compile, and a script that joins them on the host.
#pragma once

#include "backend/backend.h"

namespace pn::flow {

struct Script;

/// An output that feeds an input of the next call.
struct StatePair {
  size_t input = 0, output = 0;
};

struct Program {
  std::vector<SizedPort> inputs, outputs;
  /// Those that mention only the inputs' symbols. The caller checks them before a run; the plan checks the others.
  std::vector<Condition> conditions;
  /// No two have a node or a computed value of one name, so sites and calibration need not tell them apart.
  std::vector<Graph> blocks;
  /// Null if there was nothing to cut. The only block is then the graph itself.
  std::shared_ptr<const Script> script;
  /// One for each region that can run at no size. assign_precision() reports them.
  std::vector<std::string> warnings;
  /// Those of these that a block only lengthens are updated in place (caches.h).
  std::vector<StatePair> state;
};

/// Cuts at each If and Loop, and at each Measure that the back end does not take or whose symbol a condition mentions.
Program cut(Graph graph, const Backend& backend);

}  // namespace pn::flow
