// Compiled kernels on disk, by key. Any number of threads and processes may share a folder.
#pragma once

#include <mutex>
#include <optional>

#include "base/files.h"

namespace pn::cuda {

class KernelStore {
 public:
  /// Past about `most_bytes`, the entries that were used longest ago are deleted.
  KernelStore(fs::path folder, int64_t most_bytes) : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// An entry that is damaged counts as absent.
  [[nodiscard]] std::optional<std::string> read(const std::string& key) const;
  /// `key` is a SHA-256 in hexadecimal. A failure only warns, once.
  void write(const std::string& key, const std::string& code);

 private:
  void make_room(int64_t bytes);

  fs::path folder_;
  int64_t most_bytes_;
  std::mutex mutex_;
  int64_t room_ = 0;  // What may still be written before the folder is measured again.
  std::once_flag warned_;
};

}  // namespace pn::cuda
