// An entry is a checksum and then the code. Its time of modification is that of its last use.
#include "cuda/compiler/kernel_store.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"

namespace pn::cuda {
namespace {

constexpr size_t kDigestLength = 64;

struct StoredKernel {
  fs::file_time_type used;
  int64_t bytes = 0;
  fs::path path;
};

/// Files that are not named by a key are somebody else's.
std::vector<StoredKernel> stored_kernels(const fs::path& folder) {
  std::vector<StoredKernel> kernels;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.size() != kDigestLength || name.find_first_not_of("0123456789abcdef") != std::string::npos) continue;
    std::error_code gone;
    const fs::file_time_type used = file->last_write_time(gone);
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone) kernels.push_back({used, bytes, file->path()});
  }
  return kernels;
}

}  // namespace

std::optional<std::string> KernelStore::read(const std::string& key) const {
  std::error_code ignored;
  if (!fs::exists(folder_ / key, ignored)) return std::nullopt;
  try {
    const std::string entry = read_file(folder_ / key);
    std::string code = entry.substr(std::min(entry.size(), kDigestLength));
    if (!entry.starts_with(sha256(key + code))) return std::nullopt;
    fs::last_write_time(folder_ / key, fs::file_time_type::clock::now(), ignored);
    return code;
  } catch (const Error& error) {
    log::verbose("{}", error.what());
    return std::nullopt;
  }
}

void KernelStore::write(const std::string& key, const std::string& code) {
  const std::string entry = sha256(key + code) + code;
  make_room(std::ssize(entry));
  std::error_code ignored;  // Writing reports it.
  fs::create_directories(folder_, ignored);
  try {
    write_file(folder_ / key, entry, Durability::Cached);
  } catch (const Error& error) {
    std::call_once(warned_,
                   [&] { log::warning("Kernels are not being cached. {} See PACENOTE_CACHE.", error.what()); });
  }
}

void KernelStore::make_room(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  room_ -= bytes;
  if (room_ >= 0) return;
  room_ = most_bytes_ / 8;
  std::vector<StoredKernel> kernels = stored_kernels(folder_);
  std::ranges::sort(kernels, std::greater(), &StoredKernel::used);
  int64_t total = room_ + bytes;
  for (const StoredKernel& kernel : kernels) {
    total += kernel.bytes;
    if (std::error_code ignored; total > most_bytes_) fs::remove(kernel.path, ignored);
  }
}

}  // namespace pn::cuda
