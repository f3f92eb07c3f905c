#include "cli/sweep/outside.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/backend.h"
#include "base/files.h"
#include "base/hash.h"
#include "cli/sweep/options.h"

namespace pn::cli {
namespace {

/// Of the contents alone, so that a copy on another machine has the same hash.
std::string content_hash(const fs::path& path) {
  if (!fs::exists(path)) return sha256(path.filename().string());  // It may mean something else to the builder.
  if (!fs::is_directory(path)) return sha256(read_file(path));
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  Hasher hasher;
  for (const fs::path& file : files) hasher.add(file.lexically_relative(path).string()).add(sha256(read_file(file)));
  return hasher.finish();
}

std::string processor_name() {
  const std::string info = read_file("/proc/cpuinfo");
  const size_t colon = info.find(": ", info.find("model name"));
  return colon == std::string::npos ? "CPU" : info.substr(colon + 2, info.find('\n', colon) - colon - 2);
}

std::string hardware_name(const Arguments& arguments) {
  for (const BackendEntry& entry : registered_backends()) {
    if (entry.name != "cuda" || arguments.text("backend") == "cpu" || !entry.unavailable().empty()) continue;
    return entry.create({.device = static_cast<int>(arguments.integer("device", 0, INT16_MAX))})->target().device_name;
  }
  return processor_name();
}

tune::Identity outside_identity(const Arguments& arguments) {
  std::string model;
  Hasher data;
  const Arguments placeless = with_paths(arguments, [&](std::string_view flag, const std::string& path) {
    if (flag == "onnx") {
      model = content_hash(path);
    } else if (flag != "builder") {
      data.add(content_hash(path.size() < 256 || flag != "classNames" ? path : sha256(path)));
    }
    return std::string("FILE");
  });
  std::vector<std::string> shapes;
  std::vector<std::string> settings;
  for (const auto& [name, value, text] : placeless.given) {
    if (is_sweep_flag(name) || name == "device" || name == "verbose") continue;
    (name == "shapes" || name.ends_with("Shapes") ? shapes : settings).push_back(text);
  }
  std::ranges::sort(settings);
  return {{"model", model},
          {"data", data.finish()},
          {"shapes", fmt::format("{}", fmt::join(shapes, " "))},
          {"hardware", hardware_name(arguments)},
          {"settings", fmt::format("{}", fmt::join(settings, " "))}};
}

}  // namespace

std::unique_ptr<tune::Worker> outside_worker(const Arguments& arguments) {
  std::vector<std::string> command = {arguments.text("builder")};
  for (const GivenFlag& flag : arguments.given) {
    if (!is_sweep_flag(flag.name)) command.push_back(flag.text);
  }
  const bool echo = arguments.verb.empty() || arguments.has("verbose");
  return tune::program_worker(std::move(command), outside_identity(arguments), echo);
}

}  // namespace pn::cli
