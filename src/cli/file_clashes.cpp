#include "cli/file_clashes.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"
#include "runtime/shapes.h"
#include "vision/image.h"

namespace pn::cli {
namespace {

constexpr auto kReadFlags = std::to_array<std::string_view>(
    {"onnx", "loadEngine", "data", "labels", "classNames", "calib", "tuneBuildRouteFile", "manifest", "builder"});
constexpr auto kWrittenFlags = std::to_array<std::string_view>(
    {"saveEngine", "exportTimes", "exportProfile", "exportOutput", "exportLayerInfo", "exportDetections",
     "tuningResultFile", "tuningCacheFile", "timingCacheFile", "report"});

struct NamedFile {
  std::string role;
  fs::path path;
};

std::vector<NamedFile> files_read(const Arguments& arguments) {
  std::vector<NamedFile> files;
  files.reserve(arguments.operands.size());
  for (const std::string& operand : arguments.operands) files.push_back({"an input", operand});
  for (const auto& [name, value, text] : arguments.given) {
    const std::string role = name == "onnx" ? "the model itself" : "an input of --" + name;
    if (std::ranges::count(kReadFlags, name) > 0) files.push_back({role, value});
    if (name != "loadInputs" && name != "loadRefOutputs") continue;
    for (const auto& [tensor, path] : engine::parse_named_values(value, name)) files.push_back({role, path});
  }
  return files;
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(a), error);
  return !error && resolved == fs::weakly_canonical(fs::absolute(b), error);
}

/// Whether a search of `folder` for pictures or arrays would find `file`.
bool is_sample_in(const fs::path& folder, const fs::path& file) {
  std::error_code error;
  if (!fs::is_directory(folder, error) || !fs::exists(file, error)) return false;
  std::vector<std::string_view> extensions = vision::picture_extensions();
  extensions.insert(extensions.end(), {".npy", ".npz"});
  return std::ranges::any_of(vision::find_files(folder, extensions),
                             [&](const fs::path& sample) { return fs::equivalent(sample, file, error); });
}

}  // namespace

void check_file_clashes(const Arguments& arguments) {
  std::vector<NamedFile> taken = files_read(arguments);
  std::erase_if(taken, [](const NamedFile& file) { return file.path.empty(); });
  for (const auto& [name, value, text] : arguments.given) {
    std::error_code error;
    if (std::ranges::count(kWrittenFlags, name) == 0 || value.empty() || fs::is_other(value, error)) continue;
    for (const auto& [role, path] : taken) {
      if (is_same_file(path, value) || is_sample_in(path, value)) {
        fail("--{} names '{}', which is {}. Give each a file of its own.", name, value, role);
      }
    }
    taken.push_back({"also the output of --" + name, value});
  }
}

}  // namespace pn::cli
