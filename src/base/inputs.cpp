#include "base/inputs.h"

#include <sys/stat.h>

#include <array>
#include <mutex>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/fork.h"

namespace pn {
namespace {

using FileIdentity = std::array<int64_t, 5>;

/// With its size and time, since a deleted file's number is soon given to another.
std::optional<FileIdentity> identity_of(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileIdentity{static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
                      status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

ForkSafeMutex inputs_mutex;

std::set<FileIdentity>& protected_inputs() {
  static auto* const inputs = new std::set<FileIdentity>;  // Other threads may outlive static objects.
  return *inputs;
}

}  // namespace

void protect_input(const fs::path& path) {
  const std::optional<FileIdentity> identity = identity_of(path);
  const std::lock_guard lock(inputs_mutex);
  if (identity) protected_inputs().insert(*identity);
}

void refuse_if_input(const fs::path& path) {
  const std::optional<FileIdentity> identity = identity_of(path);
  const std::lock_guard lock(inputs_mutex);
  if (identity && protected_inputs().contains(*identity)) {
    fail("'{}' was read as an input, so it is not written over. Choose another file.", path.string());
  }
}

}  // namespace pn
