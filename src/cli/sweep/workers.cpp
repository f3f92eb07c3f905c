#include "cli/sweep/workers.h"

#include "api/bridge.h"
#include "api/request.h"
#include "api/tuning_builder.h"
#include "base/files.h"
#include "base/inputs.h"
#include "cli/build_flags.h"
#include "cli/shared_flags.h"
#include "cli/sweep/options.h"
#include "cli/sweep/outside.h"
#include "cli/verbs.h"

namespace pn::cli {
namespace {

// Not among the sweep's flags, which workers do not get.
const RegisterFlags kRequestFlag("General", {{.name = "tuningRequest", .value = "FILE"}});

/// Run from Python, the process's own file is the interpreter, and the command is the script that started it.
std::string own_program(const Arguments& arguments) {
  const fs::path file = fs::read_symlink("/proc/self/exe");
  return file.filename().string().starts_with("python") || !fs::exists(file) ? arguments.argv.front() : file.string();
}

Arguments worker_arguments(Arguments arguments) {
  std::erase_if(arguments.given,
                [](const GivenFlag& flag) { return is_sweep_flag(flag.name) && flag.name != "builder"; });
  arguments.argv = {own_program(arguments)};
  return arguments;
}

/// For a library's tune().
std::shared_ptr<engine::Builder> requested_builder(const Arguments& arguments) {
  api::Settings settings = api::read_request(arguments.text("tuningRequest"));
  override_settings(arguments, settings);
  const auto& [config, search] = settings;
  auto builder =
      std::make_shared<engine::Builder>(api::build_options(arguments.text("onnx"), config, pacenote::Precision::Auto));
  // Only this process knows which samples and weights were read.
  for (const fs::path& output : {search.save_engine, search.cache, search.report}) refuse_if_input(output);
  return builder;
}

int run_worker(const Arguments& arguments) {
  if (arguments.text("tuningWorker") == "node") {
    Arguments inner = worker_arguments(arguments);
    inner.set("tuningWorker", "builder");
    return tune::supervise(command_words(inner));
  }
  return tune::serve([&] {
    if (arguments.has("builder")) return outside_worker(arguments);
    return tune::builder_worker(api::tuning_builder(arguments.has("tuningRequest")
                                                        ? requested_builder(arguments)
                                                        : std::make_shared<engine::Builder>(build_options(arguments))));
  });
}

const RegisterVerb kWorkerVerb({.selected_by = {"tuningWorker"}, .banners = false, .run = run_worker});

std::string backend_in(const Arguments& arguments) {
  return engine::choose_backend(arguments.has("backend") ? arguments.choice("backend", {"cpu", "cuda"}) : "",
                                architecture(arguments));
}

}  // namespace

std::unique_ptr<tune::Pool> worker_pool(const Arguments& arguments) {
  const bool is_outside = arguments.has("builder");
  const auto words = [worker = worker_arguments(arguments)](const api::PathChange& change) {
    return command_words(change ? with_paths(with_absolute_paths(worker, fs::current_path()), change) : worker);
  };
  const std::string target = is_outside ? "" : build_options(arguments).target.architecture;
  pacenote::TuneOptions options = settings_of(arguments, {api::kScaleOptions}).search;
  // The command may be a link, in a virtual environment, to the program's file.
  const fs::path command = arguments.argv.front();
  if (const fs::path beside = command.parent_path() / "python3"; command.has_parent_path() && fs::exists(beside))
    options.ray_python = beside;
  return api::worker_pool({words, arguments.text("backend"), target, is_outside}, options);
}

KnobDatabase builder_knobs(const Arguments& arguments) {
  return arguments.has("builder") ? tune::program_knobs(arguments.text("builder"))
                                  : KnobDatabase::declared(backend_in(arguments));
}

}  // namespace pn::cli
