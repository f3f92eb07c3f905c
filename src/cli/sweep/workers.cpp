#include "cli/sweep/workers.h"

#include <set>

#include "api/tuning_builder.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/build_flags.h"
#include "cli/sweep/cluster.h"
#include "cli/sweep/options.h"
#include "cli/sweep/outside.h"
#include "cli/verbs.h"

namespace pn::cli {
namespace {

/// Run from Python, the process's own file is the interpreter, and the command is the script that started it.
std::string own_program(const Arguments& arguments) {
  const fs::path file = fs::read_symlink("/proc/self/exe");
  return file.filename().string().starts_with("python") || !fs::exists(file) ? arguments.argv.front() : file.string();
}

Arguments worker_arguments(Arguments arguments) {
  std::erase_if(arguments.given,
                [](const GivenFlag& flag) { return is_sweep_flag(flag.name) && flag.name != "builder"; });
  arguments.argv = {own_program(arguments)};
  arguments.set("tuningWorker", "builder");
  return arguments;
}

int run_worker(const Arguments& arguments) {
  if (arguments.text("tuningWorker") == "node") return tune::supervise(command_words(worker_arguments(arguments)));
  return tune::serve([&] {
    if (arguments.has("builder")) return outside_worker(arguments);
    return tune::builder_worker(api::tuning_builder(build_options(arguments)));
  });
}

const RegisterVerb kWorkerVerb({.selected_by = {"tuningWorker"}, .banners = false, .run = run_worker});

std::string backend_in(const Arguments& arguments) {
  return engine::choose_backend(arguments.has("backend") ? arguments.choice("backend", {"cpu", "cuda"}) : "",
                                architecture(arguments));
}

}  // namespace

std::unique_ptr<tune::Pool> worker_pool(const Arguments& arguments) {
  if (!arguments.has("builder")) build_options(arguments);
  Arguments worker = worker_arguments(arguments);
  if (arguments.has("ray")) {
    worker.set("tuningWorker", "node");
    return cluster_pool(arguments, worker);
  }
  if (!arguments.has("devices")) return tune::process_pool({command_words(worker)});

  std::vector<std::vector<std::string>> commands;
  std::set<int64_t> devices;
  for (const std::string& item : split_list(arguments.text("devices"))) {
    const int64_t device = parse_integer("devices", item, 0, INT16_MAX);
    if (!devices.insert(device).second)
      fail("--devices lists {} twice. Two trials on one GPU would slow each other.", device);
    worker.set("device", std::to_string(device));
    commands.push_back(command_words(worker));
  }
  if (commands.empty()) fail("--devices is empty. Write --devices=0,1.");
  if (commands.size() > 1 && !arguments.has("builder") && backend_in(arguments) == "cpu") {
    fail("--devices lists GPUs, but this sweep runs on the CPU. Remove it.");
  }
  return tune::process_pool(std::move(commands));
}

KnobDatabase builder_knobs(const Arguments& arguments) {
  return arguments.has("builder") ? tune::program_knobs(arguments.text("builder"))
                                  : KnobDatabase::declared(backend_in(arguments));
}

}  // namespace pn::cli
