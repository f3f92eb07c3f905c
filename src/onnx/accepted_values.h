// Which values of one symbol a model takes, found by trying them on its conditions.
#pragma once

#include "graph/size.h"

namespace pn::importer {

/// first, first + step, ... up to last.
struct Progression {
  int64_t first = 0, last = 0, step = 1;

  [[nodiscard]] bool has(int64_t value) const { return value >= first && value <= last && (value - first) % step == 0; }
  bool operator==(const Progression&) const = default;
};

/// Whether the condition asks the same of `symbol` whatever its other symbols are, as far as `points` show. At each of
/// those, all of a model's conditions hold.
bool constrains_alone(const Condition& condition, const Symbol& symbol,
                      const std::vector<std::vector<int64_t>>& points);

/// The values of `symbol` at which all the conditions hold, as they do at `point`, with the others as there. Where
/// those are no progression, but few and periodic (the last 8 of every 32), it gives the multiples of the period,
/// unless that drops an accepted one among `named`; otherwise, all from the least to the greatest.
Progression accepted_values(const std::vector<Condition>& conditions, const Symbol& symbol, std::vector<int64_t> point,
                            const std::vector<int64_t>& named);

}  // namespace pn::importer
