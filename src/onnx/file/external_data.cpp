#include "onnx/file/external_data.h"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "base/files.h"
#include "base/inputs.h"

namespace pn::importer {
namespace {

bool lies_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Hugging Face's cache links each file of REPOSITORY/snapshots/REVISION/ to REPOSITORY/blobs/.
bool is_cached_blob(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "snapshots" && file.parent_path() == folder.parent_path() / "blobs") return true;
  }
  return false;
}

}  // namespace

fs::path ExternalData::locate(const std::string& name, const std::string& location) const {
  if (folder_.empty()) {
    fail("The tensor '{}' is stored in the external file '{}'. Load the model from its path, not from memory.", name,
         location);
  }
  const auto refuse = [&] {
    fail("The external data of '{}' is at '{}', which leaves the model's folder. Put the weights beside the model.",
         name, location);
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.find('\0') != std::string::npos || relative.is_absolute()) refuse();
  if (!relative.empty() && *relative.begin() == "..") refuse();
  std::error_code error;
  fs::path file = fs::canonical(folder_ / relative, error);
  if (error || !fs::is_regular_file(file, error)) {
    fail("The external data file '{}', which holds '{}', is missing. Copy it along with the model.",
         (folder_ / relative).string(), name);
  }
  if (const fs::path folder = fs::canonical(folder_); !lies_within(file, folder) && !is_cached_blob(file, folder)) {
    refuse();
  }
  return file;
}

Tensor ExternalData::reserve(const std::string& name, DType type, const Shape& shape,
                             const std::map<std::string, std::string>& entries) {
  const auto number = [&](const char* key, int64_t value) {
    const auto entry = entries.find(key);
    if (entry == entries.end()) return value;
    const char* end = entry->second.data() + entry->second.size();
    if (const auto [stop, error] = std::from_chars(entry->second.data(), end, value);
        stop != end || error != std::errc() || value < 0) {
      fail("The external data of '{}' has the {} '{}', which is no size. Export the model again.", name, key,
           entry->second);
    }
    return value;
  };
  const fs::path file = locate(name, entries.contains("location") ? entries.at("location") : "");
  const int64_t bytes = element_count(shape) * size_of(type);
  const int64_t offset = number("offset", 0);
  if (const int64_t length = number("length", bytes); length != bytes && length != 0) {
    fail("The external data of '{}' has {} bytes, but {} {} takes {}. Export the model again.", name, length,
         name_of(type), shape_text(shape), bytes);
  }
  if (const auto size = static_cast<int64_t>(fs::file_size(file)); offset > size - bytes) {
    fail("The external data file '{}' is too short: it has {} bytes, and '{}' takes {} from offset {}. Copy it again.",
         file.string(), size, name, bytes, offset);
  }
  return parts_.emplace_back(Part{file, offset, Tensor(type, shape)}).target;
}

void ExternalData::read(Hasher& hasher) {
  for (auto& [file, offset, target] : parts_) {
    protect_input(file);
    std::ifstream stream(file, std::ios::binary);
    if (!stream.seekg(offset).read(reinterpret_cast<char*>(target.data()), target.byte_size())) {
      fail("Cannot read the external data file '{}'. Check its permissions.", file.string());
    }
    hasher.add(target.bytes());
  }
  for (const auto& step : later_steps_) step();
}

}  // namespace pn::importer
