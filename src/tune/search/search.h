// A search proposes routes and is told their results, in any order and with any number in flight. It never builds.
#pragma once

#include <cmath>

#include "route/expression.h"
#include "tune/sweep.h"

namespace pn::tune {

struct Proposal {
  CompactRoute route;
  int64_t anchor = -1;    // The trial to time it beside. -1: the default route.
  bool must_win = false;  // Whether timing may stop once it is behind the anchor.
  Check check = Check::Full;
  std::vector<CompactRoute> upcoming;  // Routes worth compiling ahead.
};

/// What is left of the budget.
struct Allowance {
  double seconds = INFINITY;
  double trials = INFINITY;
};

class Search {
 public:
  using Request = std::variant<Proposal, AdviseJob>;
  virtual ~Search() = default;

  /// Nothing while it waits for results. With none outstanding, nothing means that it has finished.
  virtual std::optional<Request> ask(const Allowance& left) = 0;
  /// A proposed route that was tried before is answered with that trial, and not built again.
  virtual void tell(const Trial& trial) = 0;
  /// Answers an AdviseJob.
  virtual void tell(const Advice& /*advice*/) {}
  /// The trials of an interrupted sweep, before the first ask.
  virtual void recall(const std::vector<Trial>& /*trials*/) {}
  /// A trial that passed the quick check has now had the full one, and may have failed it.
  virtual void reconsider(const Trial& /*trial*/) {}

  /// The best route so far, where the search knows better than the lowest single time does.
  [[nodiscard]] virtual std::optional<CompactRoute> incumbent() const { return std::nullopt; }
  /// Routes that deserve a place in the final comparison, the likeliest winner first.
  [[nodiscard]] virtual std::vector<CompactRoute> favourites() const { return {}; }
  /// Roughly how many more routes it will propose.
  [[nodiscard]] virtual double remaining() const { return INFINITY; }
};

/// trtexec's searches: fast, full, mixed and mixed-fast. The expression must outlive any search.
std::unique_ptr<Search> listed_search(SearchKind kind, const Expression& expression);

struct AutoOptions {
  bool paired = false;  // Whether trials are timed beside an anchor, which resolves differences far below the noise.
  bool sites = false;   // Whether to ask for advice and descend over sites.
  Route pinned;         // What no advice or hint may change.
  std::vector<Route> hints;  // Tried first.
  uint64_t seed = 0;
  double advice_share = SweepOptions().advice_share;
};

std::unique_ptr<Search> auto_search(const Expression& expression, AutoOptions options);

}  // namespace pn::tune
