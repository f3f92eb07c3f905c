// The bytes of a file, or of each member of a ZIP archive. Errors do not name the file.
#pragma once

#include <memory>
#include <vector>

#include "base/files.h"

namespace pn::accuracy {

/// Bytes, and what keeps them alive.
struct Held {
  std::string_view bytes;
  std::shared_ptr<std::byte> owner;
};

/// Read-only, and taking no memory until it is read. In arrays.cpp.
Held map_file(const fs::path& path);

/// By name.
std::vector<std::pair<std::string, Held>> read_zip(const fs::path& path);

}  // namespace pn::accuracy
