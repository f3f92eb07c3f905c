#include "api/workers.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "engine/builder.h"
#include "tune/embedded.h"
#include "vision/dataset.h"

namespace pn::api {
namespace {

constexpr std::string_view kNodeFolderMarker = "{node}";

/// In a virtual environment, the interpreter that has Ray lies beside the command.
std::string relay_python(const fs::path& program, const pacenote::TuneOptions& options) {
  if (const char* chosen = std::getenv("PACENOTE_PYTHON"); chosen && *chosen) return chosen;
  if (!options.ray_python.empty()) return options.ray_python;
  const fs::path beside = program.parent_path() / "python3";
  return program.has_parent_path() && fs::exists(beside) ? beside.string() : "python3";
}

std::unique_ptr<tune::Pool> cluster_pool(const WorkerCommand& command, const pacenote::TuneOptions& options) {
  const double cpus = options.ray_cpus;
  if (cpus > 1 && cpus != std::floor(cpus)) fail("Ray takes only whole numbers of CPUs above 1. Change --rayCpus.");
  auto files = nlohmann::json::array();
  std::vector<std::string> words = command.words([&](std::string_view flag, const std::string& path) {
    if (flag == "data" && (vision::is_dataset_file(path) || path.ends_with(".txt"))) {
      fail("--data names a list of pictures, whose paths mean nothing on other nodes. With --ray, name their folder.");
    }
    if (!path.starts_with('/')) return path;
    const std::string plain = fs::path(path).lexically_normal();
    const bool means_the_same = fs::weakly_canonical(plain) == fs::weakly_canonical(path);
    const std::string named = means_the_same ? plain : fs::weakly_canonical(path).string();
    files.push_back(nlohmann::json::array({flag, named}));
    return std::string(kNodeFolderMarker) + named;
  });
  words.emplace_back("--tuningWorker=node");
  const nlohmann::json plan{{"address", options.ray},
                            {"command", words},
                            {"marker", kNodeFolderMarker},
                            {"files", files},
                            {"cpu_only", command.backend == "cpu"},
                            {"workers", options.ray_workers},
                            {"cpus", cpus},
                            {"patience", options.ray_wait},
                            {"accelerator", options.ray_accelerator}};
  return tune::relay_pool(
      {relay_python(words.front(), options), "-c", std::string(tune::ray_relay_script()), plan.dump()});
}

}  // namespace

std::unique_ptr<tune::Pool> worker_pool(const WorkerCommand& command, const pacenote::TuneOptions& options) {
  if (!options.ray.empty() && !options.devices.empty()) fail("--devices and --ray exclude each other. Keep one.");
  if (!options.ray.empty()) return cluster_pool(command, options);
  std::vector<std::string> words = command.words({});
  words.emplace_back("--tuningWorker=builder");
  if (options.devices.empty()) return tune::process_pool({words});

  std::vector<std::vector<std::string>> commands;
  for (const int device : options.devices) {
    if (std::ranges::count(options.devices, device) > 1) {
      fail("--devices lists {} twice. Two trials on one GPU would slow each other.", device);
    }
    commands.emplace_back(words).push_back(fmt::format("--device={}", device));
  }
  if (commands.size() > 1 && !command.runs_outside_builder &&
      engine::choose_backend(command.backend, command.architecture) == "cpu") {
    fail("--devices lists GPUs, but this sweep runs on the CPU. Remove it.");
  }
  return tune::process_pool(std::move(commands));
}

fs::path installed_program() {
  if (const char* chosen = std::getenv("PACENOTE_PROGRAM"); chosen && *chosen) return chosen;
  Dl_info library{};
  if (::dladdr(reinterpret_cast<void*>(&installed_program), &library) == 0) return {};
  std::error_code error;
  const fs::path folder = fs::canonical(library.dli_fname, error).parent_path();
  if (error) return {};
  // From a build folder and its Python package, from lib and lib/ARCHITECTURE, and from site-packages/pacenote.
  for (const char* place : {".", "../..", "../bin", "../../bin", "../../../../bin"}) {
    fs::path program = (folder / place / "pacenote").lexically_normal();
    if (fs::is_regular_file(program, error) && ::access(program.c_str(), X_OK) == 0) return program;
  }
  return {};
}

}  // namespace pn::api
