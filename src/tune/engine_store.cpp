#include "tune/engine_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace pn::tune {

EngineStore::EngineStore(const fs::path& engine, bool keep_all) : engine_(engine), keep_all_(keep_all) {
  if (engine_.empty()) return;
  if (fs::is_other(engine_)) {  // Such as /dev/null.
    engine_.clear();
    return;
  }
  if (fs::exists(engine_)) published_hash_ = sha256(read_file(engine_));
  // The name is fixed, so that the next sweep finds and clears what a killed one left.
  folder_ =
      fs::absolute(engine_).parent_path() / (".pacenote-trials-" + sha256(engine_.filename().string()).substr(0, 12));
  fs::create_directory(folder_);
  lock_ = ::open(folder_.c_str(), O_RDONLY | O_CLOEXEC);
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(lock_);
    fail("Another sweep is writing '{}'. Wait for it, or choose another --saveEngine.", engine_.string());
  }
}

EngineStore::~EngineStore() {
  if (!in_use()) return;
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  ::close(lock_);
}

fs::path EngineStore::path_of(int64_t index) const { return folder_ / fmt::format("{}.plan", index); }

std::string EngineStore::place_for(int64_t index) {
  if (!in_use()) return "";
  hashes_.erase(index);
  fs::remove(path_of(index));
  return path_of(index);
}

std::string EngineStore::accept(int64_t index) {
  if (!in_use() || !fs::is_regular_file(path_of(index))) return "";
  const std::string bytes = read_file(path_of(index));
  if (keep_all_) write_file(fmt::format("{}.iter{}", engine_.string(), index), bytes);
  return hashes_[index] = sha256(bytes);
}

bool EngineStore::holds(const Trial& trial) {
  if (!in_use() || trial.engine_hash.empty()) return false;
  if (!hashes_.contains(trial.index)) {
    const fs::path path = path_of(trial.index);
    if (trial.engine_hash == published_hash_) write_file(path, read_file(engine_), Durability::Cached);
    if (!fs::exists(path)) return false;
    hashes_[trial.index] = sha256(read_file(path));
  }
  return hashes_[trial.index] == trial.engine_hash;
}

void EngineStore::publish(const Trial& trial) {
  PN_CHECK(holds(trial));
  if (trial.engine_hash != published_hash_) write_file(engine_, read_file(path_of(trial.index)));
  published_hash_ = trial.engine_hash;
}

void EngineStore::keep_only(const std::set<int64_t>& indices) {
  std::erase_if(hashes_, [&](const auto& entry) {
    return !indices.contains(entry.first) && (fs::remove(path_of(entry.first)), true);
  });
}

}  // namespace pn::tune
