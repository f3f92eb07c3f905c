#include "cli/sweep/options.h"

#include <algorithm>
#include <array>

#include "api/bridge.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/shared_flags.h"
#include "cli/verbs.h"
#include "route/expression.h"
#include "runtime/shapes.h"
#include "tune/journal.h"

namespace pn::cli {
namespace {

constexpr double kUsualBudgetSeconds = 120;
constexpr uintmax_t kLargestRouteFile = 16 << 20;

const RegisterFlags kTuningFlags(
    api::kTuningOptions, {
                             {.name = "tuneBuildRouteFile", .value = "FILE", .help = "--tuneBuildRoutes, from a file."},
                             {.name = "dryRun", .help = "List the routes, and build nothing."},
                             {.name = "saveAllEngines", .help = "Keep trial N's engine as ENGINE.iterN."},
                             {.name = "builder",
                              .value = "PROGRAM",
                              .help = "Tune this program, such as trtexec. Other flags are passed to it."},
                             {.name = "tuningWorker", .value = "[ROLE]"},
                         });

const RegisterFlags kScaleFlags(
    api::kScaleOptions,
    {
        {.name = "manifest", .value = "FILE", .help = "Tune each model in this list whose engine is out of date."},
        {.name = "check", .help = "With --manifest: tune nothing, and fail if an engine is stale or has slowed."},
        {.name = "maxSlowdown",
         .value = "X",
         .fallback = "0.1",
         .help = "The share of its time that --check lets an engine lose."},
    });

constexpr auto kPathFlags =
    std::to_array<std::string_view>({"onnx", "saveEngine", "data", "labels", "calib", "tuneBuildRouteFile",
                                     "tuningCacheFile", "warmStart", "report", "tuningRequest"});

int64_t memory_cap(const Arguments& arguments) {
  if (!arguments.has("maxDeviceMemory")) return 0;
  std::string text = arguments.text("maxDeviceMemory");
  if (text.ends_with("iB")) text.resize(text.size() - 2);
  size_t unit =
      text.empty() ? std::string::npos : std::string_view("BKMG").find(static_cast<char>(std::toupper(text.back())));
  if (unit != std::string::npos) text.pop_back();
  if (unit == std::string::npos) unit = 2;
  const double bytes = parse_number("maxDeviceMemory", text, 0, 1e18) * static_cast<double>(int64_t{1} << (10 * unit));
  if (bytes < 1) fail("--maxDeviceMemory must be above 0. Remove it for no cap.");
  return static_cast<int64_t>(std::min(bytes, 9e18));
}

fs::path cache_path(const Arguments& arguments) {
  const bool beside_engine = !arguments.verb.empty() && !arguments.has("tuningCacheFile") &&
                             !arguments.text("saveEngine").empty() && !fs::is_other(arguments.text("saveEngine"));
  return beside_engine ? arguments.text("saveEngine") + ".tuning.jsonl" : arguments.text("tuningCacheFile");
}

std::optional<std::string> given_expression(const Arguments& arguments) {
  if (arguments.has("tuneBuildRoutes")) return arguments.text("tuneBuildRoutes");
  if (!arguments.has("tuneBuildRouteFile")) return std::nullopt;
  const fs::path path = arguments.text("tuneBuildRouteFile");
  if (fs::is_regular_file(path) && fs::file_size(path) > kLargestRouteFile) {
    fail("The route file '{}' is over 16 MiB. Check the path.", path.string());
  }
  return expression_in_file(read_file(path));
}

void check_sweep_flags(const Arguments& arguments) {
  constexpr std::pair<const char*, const char*> kExclusive[] = {
      {"tuneBuildRoutes", "tuneBuildRouteFile"}, {"devices", "device"}, {"devices", "ray"}, {"ray", "device"}};
  for (const auto& [first, second] : kExclusive) {
    if (arguments.has(first) && arguments.has(second))
      fail("--{} and --{} exclude each other. Keep one.", first, second);
  }
  for (const char* flag : {"loadEngine", "skipInference", "buildOnly", "timeDeserialize"}) {
    if (arguments.has(flag)) fail("A sweep builds and times every route, which --{} rules out. Remove it.", flag);
  }
  for (const char* flag : {"rayWorkers", "rayCpus", "rayAccelerator", "rayWait"}) {
    if (arguments.has(flag) && !arguments.has("ray")) fail("--{} needs --ray=ADDRESS.", flag);
  }
  if (arguments.has("ray") && arguments.text("ray").empty()) fail("--ray takes HOST:PORT, 'auto' or 'local'.");
  if (arguments.has("check")) fail("--check needs --manifest=FILE.");
  if (arguments.has("builder") && arguments.text("builder").empty()) fail("--builder is empty. Name a program.");
  if (!arguments.has("builder") && arguments.text("onnx").empty())
    fail("No model is given. Name one with --onnx=FILE.");
  if (arguments.has("loadRefOutputs") && !arguments.has("dryRun") && arguments.text("saveEngine").empty()) {
    fail("A sweep with --loadRefOutputs needs --saveEngine=FILE.");
  }
}

tune::Provenance provenance_of(const Arguments& typed) {
  const Arguments arguments = with_absolute_paths(typed, fs::current_path());
  const std::map<std::string, std::string> spellings = {
      {"l0", "L0"}, {"l1", "L1"}, {"l2", "L2"}, {"lInf", "LInf"}, {"cos", "Cosine"}};
  const auto first_files = [&](std::string_view flag) -> std::map<std::string, std::string> {
    const auto found = std::ranges::find(arguments.given, flag, &GivenFlag::name);
    if (found == arguments.given.end()) return {};
    const auto files = engine::parse_named_values(found->value, flag);
    return {files.begin(), files.end()};
  };
  return {.argv = command_words(arguments),
          .directory = fs::current_path(),
          .accuracy_algorithm = spellings.at(arguments.choice("accuracyAlgorithm", {"l0", "l1", "l2", "lInf", "cos"})),
          .atol = arguments.number("atol", 0),
          .rtol = arguments.number("rtol", 0),
          .threshold = arguments.has("accuracyThreshold") ? arguments.number("accuracyThreshold", 0) : 0,
          .model = arguments.text("onnx"),
          .inputs = first_files("loadInputs"),
          .reference_outputs = first_files("loadRefOutputs")};
}

}  // namespace

bool is_sweep_flag(std::string_view name) {
  if (name == "saveEngine" || name == "setBuildRoute" || name == "tuningResultFile") return true;
  return std::ranges::any_of(flag_groups(), [&](const FlagGroup& group) {
    return (group.title == api::kTuningOptions || group.title == api::kScaleOptions) &&
           std::ranges::count(group.flags, name, &Flag::name) > 0;
  });
}

tune::SweepOptions sweep_options(const Arguments& arguments) {
  check_sweep_flags(arguments);
  const bool as_trtexec = arguments.verb.empty();
  tune::SweepOptions options = api::sweep_options(settings_of(arguments, {api::kTuningOptions}).search);
  options.expression = given_expression(arguments);
  options.max_device_bytes = memory_cap(arguments);
  options.engine = arguments.text("saveEngine");
  options.cache = cache_path(arguments);
  options.save_all_engines = arguments.has("saveAllEngines");
  options.provenance = provenance_of(arguments);
  options.log_trials = as_trtexec;
  if (as_trtexec && arguments.has("setBuildRoute")) {
    log::warning("A sweep ignores --setBuildRoute. Put fixed settings in the expression.");
  } else {
    options.pinned = Route::parse(arguments.text("setBuildRoute"));
  }
  for (const char* flag : {"includeDataTransfers", "infStreams", "streams", "sleepTime", "idleTime", "timingCacheFile",
                           "builderOptimizationLevel", "exportTimes", "exportProfile", "exportOutput",
                           "exportLayerInfo", "dumpProfile", "dumpOutput", "dumpLayerInfo"}) {
    if (arguments.has(flag) && !arguments.has("builder")) {
      log::warning("A sweep's trials ignore --{}. With --builder={}, each trial is a whole run and obeys it.", flag,
                   arguments.argv.front());
    }
  }
  const bool is_auto = options.search == tune::SearchKind::Auto;
  const bool has_limit = arguments.has("tuningTimeOut") || arguments.has("tuningTrials");
  if (!as_trtexec && is_auto && !has_limit && !arguments.has("builder")) options.seconds = kUsualBudgetSeconds;
  const bool sets_timing = arguments.has("warmUp") || arguments.has("duration") || arguments.has("iterations");
  if (!is_auto && (as_trtexec || sets_timing)) {
    options.timing = {arguments.number("warmUp", 0, 1e9), arguments.number("duration", 0, 1e9),
                      static_cast<int>(arguments.integer("iterations", 0, INT32_MAX))};
  } else if (sets_timing && !arguments.has("builder")) {
    log::warning(
        "The auto search times each trial for as long as it needs, whatever --warmUp, --duration and --iterations "
        "say.");
  }
  return options;
}

Arguments resumed_arguments(const Arguments& arguments) {
  if (cache_path(arguments).empty()) fail("--continue needs --tuningCacheFile=FILE.");
  const fs::path cache = fs::absolute(cache_path(arguments));
  if (!fs::exists(cache))
    fail("There is no tuning cache '{}' to continue. Name it with --tuningCacheFile=FILE.", cache.string());
  const tune::JournalHeader header = tune::read_journal(cache).header;
  if (header.provenance.argv.size() < 2) {
    fail("'{}' was not written by a command line. Resume it from the program that wrote it.", cache.string());
  }
  Arguments resumed = parse_command(header.provenance.argv).arguments;
  resumed.argv = arguments.argv;
  const Arguments overrides = with_absolute_paths(arguments, fs::current_path());
  // The cluster may be gone, so a resumed sweep runs here unless it is told otherwise.
  if (resumed.has("ray") && !arguments.has("ray"))
    log::info("Continuing on this machine. --ray=ADDRESS uses a cluster.");
  std::erase_if(resumed.given, [&](const GivenFlag& flag) {
    const bool places_workers = flag.name == "device" || flag.name == "devices";
    return std::ranges::count(overrides.given, flag.name, &GivenFlag::name) > 0 || flag.name == "ray" ||
           (flag.name.starts_with("ray") && !arguments.has("ray")) || flag.name == "tuneBuildRouteFile" ||
           (flag.name == "warmStart" && !fs::exists(flag.value)) ||
           (places_workers && (arguments.has("ray") || arguments.has("device") || arguments.has("devices")));
  });
  resumed.given.insert(resumed.given.end(), overrides.given.begin(), overrides.given.end());
  if (header.expression_given && !resumed.has("tuneBuildRoutes") && !resumed.has("tuneBuildRouteFile")) {
    resumed.set("tuneBuildRoutes", header.expression);
  }
  resumed.set("tuningCacheFile", cache.string());
  // The first release gave open dimensions one shape, and a sweep that it began goes on with that.
  const auto shapes = header.identity.find("shapes");
  if (shapes != header.identity.end() && shapes->second.find(" to ") == std::string::npos && !resumed.has("builder")) {
    resumed.set("noDefaultRange", "");
  }
  // An outside builder's own flags may hold relative paths.
  if (fs::is_directory(header.provenance.directory)) {
    if (resumed.argv.front().find('/') != std::string::npos) resumed.argv.front() = fs::absolute(resumed.argv.front());
    fs::current_path(header.provenance.directory);
  }
  return resumed;
}

Arguments with_paths(Arguments arguments, const api::PathChange& change) {
  for (auto& [name, value, text] : arguments.given) {
    if (value.empty()) continue;
    if (name == "loadInputs" || name == "loadRefOutputs") {
      std::string changed;
      for (const auto& [tensor, path] : engine::parse_named_values(value, name)) {
        const char* quote = tensor.find(',') == std::string::npos ? "" : "'";
        changed += fmt::format("{0}{1}{2}{1}:{3}", changed.empty() ? "" : ",", quote, tensor, change(name, path));
      }
      value = changed;
    } else if (std::ranges::count(kPathFlags, name) > 0 || name == "classNames" ||
               (name == "builder" && value.find('/') != std::string::npos)) {
      value = change(name, value);
    } else {
      continue;
    }
    text = fmt::format("--{}={}", name, value);
  }
  return arguments;
}

Arguments with_absolute_paths(const Arguments& arguments, const fs::path& base) {
  return with_paths(arguments, [&](std::string_view flag, const std::string& path) {
    std::error_code too_long;
    if (flag == "classNames" && !fs::is_regular_file(base / path, too_long))
      return path;  // It is the names themselves.
    return (base / (path.starts_with("./") ? path.substr(2) : path)).string();
  });
}

std::vector<std::string> command_words(const Arguments& arguments) {
  std::vector<std::string> words = {arguments.argv.front()};
  if (!arguments.verb.empty()) words.push_back(arguments.verb);
  for (const GivenFlag& flag : arguments.given) words.push_back(flag.text);
  return words;
}

}  // namespace pn::cli
