#include "cli/sweep/cluster.h"

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "cli/sweep/options.h"
#include "tune/embedded.h"
#include "vision/dataset.h"

namespace pn::cli {
namespace {

constexpr std::string_view kNodeFolderMarker = "{node}";

/// In a virtual environment, the interpreter that has Ray lies beside the command.
std::string relay_python(const Arguments& arguments) {
  if (const char* chosen = std::getenv("PACENOTE_PYTHON"); chosen && *chosen) return chosen;
  for (const fs::path& program : {fs::path(arguments.argv.front()), fs::read_symlink("/proc/self/exe")}) {
    const fs::path beside = program.parent_path() / "python3";
    if (program.has_parent_path() && fs::exists(beside)) return beside;
  }
  return "python3";
}

}  // namespace

std::unique_ptr<tune::Pool> cluster_pool(const Arguments& arguments, const Arguments& worker) {
  const double cpus = arguments.has("rayCpus") ? arguments.number("rayCpus", 0.001, 1e6) : 0;
  if (cpus > 1 && cpus != std::floor(cpus)) fail("Ray takes only whole numbers of CPUs above 1. Change --rayCpus.");
  if (vision::is_dataset_file(arguments.text("data")) || arguments.text("data").ends_with(".txt")) {
    fail("--data names a list of pictures, whose paths mean nothing on other nodes. With --ray, name their folder.");
  }
  auto files = nlohmann::json::array();
  const auto send_along = [&](std::string_view flag, const std::string& path) {
    if (!path.starts_with('/')) return path;
    const std::string plain = fs::path(path).lexically_normal();
    const bool means_the_same = fs::weakly_canonical(plain) == fs::weakly_canonical(path);
    const std::string named = means_the_same ? plain : fs::weakly_canonical(path).string();
    files.push_back(nlohmann::json::array({flag, named}));
    return std::string(kNodeFolderMarker) + named;
  };
  const Arguments on_node = with_paths(with_absolute_paths(worker, fs::current_path()), send_along);
  const nlohmann::json plan{{"address", arguments.text("ray")},
                            {"command", command_words(on_node)},
                            {"marker", kNodeFolderMarker},
                            {"files", files},
                            {"cpu_only", arguments.text("backend") == "cpu"},
                            {"workers", arguments.has("rayWorkers") ? arguments.integer("rayWorkers", 1, 4096) : 0},
                            {"cpus", cpus},
                            {"patience", arguments.number("rayWait", 1, 1e9)},
                            {"accelerator", arguments.text("rayAccelerator")}};
  return tune::relay_pool({relay_python(arguments), "-c", std::string(tune::ray_relay_script()), plan.dump()});
}

}  // namespace pn::cli
