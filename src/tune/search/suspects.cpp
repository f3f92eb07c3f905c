#include "tune/search/suspects.h"

#include <algorithm>
#include <map>

namespace pn::tune {
namespace {

/// How much one failure multiplies one suspect's odds.
struct Accusation {
  Literal suspect;
  double weight = 1;
};

double chance_of(double odds) { return std::min(odds / (1 + odds), 1 - 1e-6); }

}  // namespace

Suspects::Suspects(const Expression& expression) {
  for (const Term& term : expression.terms()) risks_.emplace_back(term.values.size(), prior_);
}

void Suspects::passed(const Point& point) {
  ++passes_;
  for (size_t term = 0; term < point.size(); ++term) risks_[term][point[term]] = 0;
}

// Belief propagation: a failure accuses a suspect in so far as nothing else in it explains it.
void Suspects::weigh() {
  std::vector<std::vector<Accusation>> cases;
  std::map<Literal, double> odds;
  double unexplained = 0;
  for (const Point& point : failures_) {
    std::vector<Accusation> accused;
    for (size_t term = 0; term < point.size(); ++term) {
      if (!cleared({term, point[term]})) accused.push_back({{term, point[term]}});
    }
    for (const Accusation& one : accused) odds[one.suspect] = prior_ / (1 - prior_);
    if (accused.empty()) ++unexplained;
    cases.push_back(std::move(accused));
  }
  // Failures of pairs of settings, and of the machine, have no single culprit.
  const double background = (unexplained + 0.05) / (unexplained + passes_ + 3);
  for (int round = 0; round < 8; ++round) {
    for (std::vector<Accusation>& accused : cases) {
      double all_innocent = 1 - background;
      for (const auto& [suspect, weight] : accused) all_innocent *= 1 - chance_of(odds[suspect] /= weight);
      for (auto& [suspect, weight] : accused) {
        weight = 1 / std::max(1 - all_innocent / (1 - chance_of(odds[suspect])), 1e-4);
        odds[suspect] = std::min(odds[suspect] * weight, 1e100);
      }
    }
  }

  double guilty = 0;
  double judged = 0;
  for (const auto& [suspect, value] : odds) guilty += chance_of(value);
  for (const auto& values : risks_) judged += static_cast<double>(std::ranges::count(values, 0.0) - 1);
  prior_ = std::clamp((1 + guilty) / (50 + std::max(judged, 0.0) + static_cast<double>(odds.size())), 0.005, 0.3);
  for (auto& values : risks_)
    std::ranges::replace_if(
        values, [](double risk) { return risk > 0; }, prior_);
  for (const auto& [suspect, value] : odds) risks_[suspect.term][suspect.value] = chance_of(value);
}

}  // namespace pn::tune
