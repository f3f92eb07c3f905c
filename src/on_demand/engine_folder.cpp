// A folder's time of modification is that of its last use.
#include "on_demand/engine_folder.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/hash.h"

namespace pn::on_demand {
namespace {

struct UsedFolder {
  fs::file_time_type used;
  int64_t bytes = 0;
  fs::path path;
};

/// Other processes add and remove files meanwhile, so no error counts.
std::vector<UsedFolder> used_folders(const fs::path& root) {
  std::vector<UsedFolder> folders;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, gone)) {
    UsedFolder& folder = folders.emplace_back(UsedFolder{.used = entry.last_write_time(gone), .path = entry.path()});
    for (const fs::directory_entry& file : fs::directory_iterator(entry, gone)) {
      folder.bytes += std::max<int64_t>(static_cast<int64_t>(file.file_size(gone)), 0);
    }
  }
  return folders;
}

void remove_oldest(const fs::path& root, int64_t most_bytes) {
  std::vector<UsedFolder> folders = used_folders(root);
  std::ranges::sort(folders, std::greater(), &UsedFolder::used);
  int64_t total = 0;
  std::error_code gone;
  for (const UsedFolder& folder : folders) {
    total += folder.bytes;
    if (total > most_bytes) fs::remove_all(folder.path, gone);
  }
}

}  // namespace

fs::path engine_folder(std::string_view key, int64_t most_bytes) {
  const fs::path root = cache_folder() / "engines";
  fs::path folder = root / Hasher().add(PACENOTE_VERSION "\n").add(key).finish();
  std::error_code error;
  if (fs::is_directory(folder, error)) {
    fs::last_write_time(folder, fs::file_time_type::clock::now(), error);
    return folder;
  }
  remove_oldest(root, most_bytes);
  fs::create_directories(folder, error);
  if (error)
    fail("Cannot make a folder in '{}': {}. Set PACENOTE_CACHE to a writable one.", root.string(), error.message());
  return folder;
}

}  // namespace pn::on_demand
