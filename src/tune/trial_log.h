// The finished trials of a sweep, in memory and in its tuning cache, with their times on one scale.
#pragma once

#include <set>
#include <unordered_map>

#include "tune/journal.h"

namespace pn::tune {

class TrialLog {
 public:
  /// Locks the cache, and reads it if the sweep resumes.
  explicit TrialLog(const SweepOptions& options);

  /// What the resumed sweep ran on. Empty for a fresh one.
  [[nodiscard]] std::string earlier_hardware() const;
  /// Starts the cache. Throws Error, naming what changed, if the resumed sweep's header does not agree with `header`.
  void open(JournalHeader header, CompactRoute default_route);

  [[nodiscard]] const std::vector<Trial>& trials() const { return contents_.trials; }
  /// These are null if there is no such trial, and valid until the next add().
  [[nodiscard]] const Trial* find(const CompactRoute& route) const;
  [[nodiscard]] const Trial* find(int64_t index) const;
  [[nodiscard]] const Trial* baseline() const { return find(default_route_); }
  /// The fastest trials that passed, no two with the same engine. The earlier wins a tie.
  [[nodiscard]] std::vector<const Trial*> fastest(size_t count) const;

  /// The lowest number that no trial has, finished or in flight.
  int64_t reserve_index();
  /// Takes times as the worker measured them.
  const Trial& add(Trial trial);
  /// Changes a finished trial's verdict or engine.
  void amend(const Trial& trial);

  /// How the sweep ended, unless it has gone on since.
  [[nodiscard]] std::optional<Outcome> outcome() const;
  void close(Outcome outcome);

 private:
  void index_trial(size_t position);

  Journal journal_;
  JournalContents contents_;
  bool resumed_;
  CompactRoute default_route_;
  std::unordered_map<CompactRoute, size_t> by_route_;
  std::unordered_map<std::string, size_t> by_engine_;
  std::unordered_map<int64_t, size_t> by_index_;
  std::set<std::pair<double, int64_t>> ranking_;  // The time and number of each trial that passed.
  int64_t next_index_ = 0;
  double default_ms_ = 0;  // The scale: the first time measured for the default route.
};

}  // namespace pn::tune
