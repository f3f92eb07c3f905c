// The tuning cache: trtexec's JSON Lines, a header and then a row for each trial. What only Pacenote reads is under
// the key "pacenote" of each line.
#pragma once

#include "tune/sweep.h"

namespace pn::tune {

/// How a sweep ended. It holds only while the cache has `trials` rows.
struct Outcome {
  int64_t trials = 0;
  bool exhausted = false;  // The search ran out of routes, not of budget.
  int64_t winner = -1;
  std::string engine_hash;
  std::optional<Gain> gain;
  double default_ms = 0;
  double winner_ms = 0;
};

struct JournalHeader {
  std::string tuner_version;
  std::string search;
  CompactRoute default_route;
  std::string expression;
  bool expression_given = false;  // Otherwise it lists every knob.
  std::string engine;
  Provenance provenance;
  Identity identity;
  std::optional<Outcome> outcome;
};

struct JournalContents {
  JournalHeader header;
  std::vector<Trial> trials;
};

/// Ignores a torn last line. Throws Error for any other damage. It also reads trtexec's caches, which have no identity.
JournalContents read_journal(const std::filesystem::path& path);

/// Holds the file locked, so that two sweeps cannot share it. With an empty path it keeps nothing.
class Journal {
 public:
  explicit Journal(std::filesystem::path path);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  /// Renames an earlier sweep's cache to the first free one of `<path>.1`, `<path>.2` and so on.
  void set_aside();
  /// Replaces the whole file at once.
  void write(const JournalContents& contents);
  void append(const Trial& trial);

 private:
  void lock();

  std::filesystem::path path_;
  int descriptor_ = -1;
  double last_sync_ = 0;
};

}  // namespace pn::tune
