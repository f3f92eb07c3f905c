#include "cuda/lower/selection.h"

#include <algorithm>
#include <limits>

namespace pn::cuda {
namespace {

const Knob kTacticChoice({.name = "cuda:tactic",
                          .values = {"auto", "second"},
                          .per_site = true,
                          .help = "The kernel and tile of a layer, and how many layers the kernel takes along. For "
                                  "the whole model: the best or the second best by estimate."});
const Knob kFuseLayers({.name = "cuda:fuse_layers",
                        .values = {"on", "off", "pairs"},
                        .help = "Compute neighbouring layers in one kernel, through shared memory."});

}  // namespace

Selection::Selection(std::vector<std::vector<Candidate>> candidates)
    : candidates_(std::move(candidates)),
      before_(candidates_.size() + 1, std::numeric_limits<double>::infinity()),
      after_(before_) {
  before_.front() = after_.back() = 0;
  for (size_t start = 0; start < candidates_.size(); ++start) {
    for (const Candidate& candidate : candidates_[start]) {
      double& best = before_[start + candidate.units];
      best = std::min(best, before_[start] + candidate.microseconds);
    }
  }
  for (size_t start = candidates_.size(); start-- > 0;) {
    for (const Candidate& candidate : candidates_[start]) {
      after_[start] = std::min(after_[start], candidate.microseconds + after_[start + candidate.units]);
    }
  }
}

double Selection::regret(int64_t position, const Candidate& candidate) const {
  return before_[position] + candidate.microseconds + after_[position + candidate.units] - after_.front();
}

std::vector<const Candidate*> Selection::ranked(int64_t position) const {
  std::vector<const Candidate*> list;
  list.reserve(candidates_[position].size());
  for (const Candidate& candidate : candidates_[position]) list.push_back(&candidate);
  std::ranges::stable_sort(list, {}, [&](const Candidate* c) { return c->microseconds + after_[position + c->units]; });
  return list;
}

std::vector<std::vector<Candidate>> allowed_candidates(const Context& context) {
  auto all = collect_candidates(context);
  const std::string& fusion = context.choices.get(kFuseLayers);
  if (fusion == "on") return all;
  const int64_t longest = fusion == "pairs" ? 2 : 1;
  for (auto& list : all) std::erase_if(list, [&](const Candidate& candidate) { return candidate.units > longest; });
  return all;
}

std::string tactic_option(const Context& context, const Unit& unit) {
  return site_option(kTacticChoice, context.site(unit.anchor->name));
}

void offer_best(const Context& context, const Unit& unit, std::vector<Candidate> offers, size_t most,
                std::vector<Candidate>& candidates) {
  std::ranges::stable_sort(offers, {}, &Candidate::microseconds);
  const std::string* named = context.choices.route().find(tactic_option(context, unit));
  for (size_t i = 0; i < offers.size(); ++i) {
    if (i < most || (named != nullptr && *named == offers[i].name)) candidates.push_back(std::move(offers[i]));
  }
}

Lowering lower_units(const Context& context) {
  const Selection selection(allowed_candidates(context));
  const bool second = context.choices.get(kTacticChoice) == "second";
  Lowering lowering(context);
  for (int64_t position = 0; position < std::ssize(context.units.all());) {
    std::vector<const Candidate*> ranked = selection.ranked(position);
    const Candidate* chosen = ranked[0];
    if (ranked.size() > 1) {
      if (second) std::swap(ranked[0], ranked[1]);
      std::vector<std::string> names;
      names.reserve(ranked.size());
      for (const Candidate* candidate : ranked) names.push_back(candidate->name);
      const std::string name =
          context.choices.pick(kTacticChoice, context.site(context.units.all()[position].anchor->name), names);
      chosen = ranked[std::ranges::find(names, name) - names.begin()];
    }
    chosen->emit(lowering);
    position += chosen->units;
  }
  lowering.finish_outputs();
  lowering.drop_unread_steps();
  return lowering;
}

}  // namespace pn::cuda
