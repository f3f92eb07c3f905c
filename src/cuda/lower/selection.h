// Chooses among the candidates: the cheapest way to cover all units, unless the route names another.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

/// Every unit's candidates, with the cheapest cover before and after each.
class Selection {
 public:
  explicit Selection(std::vector<std::vector<Candidate>> candidates);

  [[nodiscard]] const std::vector<std::vector<Candidate>>& candidates() const { return candidates_; }
  /// The candidates at `position`, by the time from there to the end.
  [[nodiscard]] std::vector<const Candidate*> ranked(int64_t position) const;
  /// How much longer than the best cover the best one through this candidate takes.
  [[nodiscard]] double regret(int64_t position, const Candidate& candidate) const;

 private:
  std::vector<std::vector<Candidate>> candidates_;
  std::vector<double> before_, after_;
};

/// The candidates that the route's model-wide knobs allow.
std::vector<std::vector<Candidate>> allowed_candidates(const Context& context);

/// The option by which a route names the candidate that starts with `unit`.
std::string tactic_option(const Context& context, const Unit& unit);

/// Appends the best `most` of `offers`, which start with `unit`, and any other that the route names.
void offer_best(const Context& context, const Unit& unit, std::vector<Candidate> offers, size_t most,
                std::vector<Candidate>& candidates);

/// Emits the whole graph.
Lowering lower_units(const Context& context);

}  // namespace pn::cuda
