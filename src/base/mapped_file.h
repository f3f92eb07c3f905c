// A file's bytes in memory, which stay as they were when it was opened whatever becomes of the file.
#pragma once

#include <memory>

#include "base/files.h"

namespace pn {

/// It is mapped under a lease: Linux holds back whoever opens it for writing until the mapping has been swapped for a
/// copy. Where no lease is granted, as on another user's file, it is copied at once. Aligned to a page.
class MappedFile {
 public:
  static std::shared_ptr<const MappedFile> open(const fs::path& path);
  static std::shared_ptr<const MappedFile> copy_of(std::string_view bytes);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }
  /// Gives back the memory of pages that can be read from the file again.
  void release_pages() const;
  /// Likewise for those that hold `part`, if it lies in any such file.
  static void release_pages_of(std::string_view part);

 private:
  friend class LeaseKeeper;
  MappedFile(void* start, size_t size) : start_(start), size_(size) {}

  void* start_;
  size_t size_;
};

}  // namespace pn
