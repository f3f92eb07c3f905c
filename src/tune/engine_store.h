// The engines of a sweep on disk: the best so far at its destination, and the contenders in a hidden folder beside it.
#pragma once

#include <filesystem>
#include <set>

#include "tune/sweep.h"

namespace pn::tune {

class EngineStore {
 public:
  /// With an empty `engine` it keeps nothing. Throws Error if another sweep is using it.
  EngineStore(const std::filesystem::path& engine, bool keep_all);
  EngineStore(const EngineStore&) = delete;
  EngineStore& operator=(const EngineStore&) = delete;
  ~EngineStore();

  [[nodiscard]] bool in_use() const { return !engine_.empty(); }
  /// Where a worker should write the engine of that trial. Any older file there is removed. Empty if not in use.
  std::string place_for(int64_t index);
  /// Takes in what the worker wrote, and returns its hash. Empty if it wrote nothing.
  std::string accept(int64_t index);
  /// Whether that trial's own engine is here.
  bool holds(const Trial& trial);
  /// Makes the trial's engine, which must be here, the one at the destination.
  void publish(const Trial& trial);
  [[nodiscard]] const std::string& published_hash() const { return published_hash_; }
  /// Deletes the contenders that are not among these.
  void keep_only(const std::set<int64_t>& indices);

 private:
  [[nodiscard]] std::filesystem::path path_of(int64_t index) const;

  std::filesystem::path engine_;
  std::filesystem::path folder_;
  bool keep_all_;
  std::map<int64_t, std::string> hashes_;  // Of the files in the folder.
  std::string published_hash_;
  int lock_ = -1;
};

}  // namespace pn::tune
