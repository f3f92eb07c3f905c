#include "cli/build_flags.h"

#include "api/bridge.h"
#include "base/log.h"
#include "cli/shared_flags.h"
#include "vision/dataset.h"

namespace pn::cli {
namespace {

const RegisterFlags kModelFlags(
    api::kModelOptions,
    {
        {.name = "onnx", .value = "FILE", .help = "The model to build."},
        {.name = "loadEngine", .value = "FILE", .help = "An engine to use, in place of a model."},
        {.name = "arch",
         .value = "NAME",
         .help = "Build for this GPU, such as sm_90, even on a machine without it. compute_86 gives PTX."},
        {.name = "hardwareCompatibilityLevel",
         .value = "LEVEL",
         .fallback = "none",
         .help = "ampere+ gives one engine for every GPU from Ampere on."},
        {.name = "fp16", .help = "The same as --precision=fp16."},
        {.name = "bf16", .help = "The same as --precision=bf16."},
        {.name = "int8", .help = "The same as --precision=int8."},
        {.name = "best", .help = "The same as --precision=auto."},
        {.name = "calib",
         .value = "FILE",
         .help = "With --int8: take the ranges from this TensorRT calibration cache."},
        {.name = "inputIOFormats",
         .value = "TYPE:chw,...",
         .help = "fp32, fp16 or bf16 for each input, or one for all."},
        {.name = "outputIOFormats", .value = "TYPE:chw,...", .help = "The same for the outputs."},
        {.name = "noBuilderCache", .help = "Ignore --timingCacheFile."},
    });

const RegisterFlags kShapeFlags(
    api::kShapeOptions,
    {
        {.name = "minShapes", .value = "SHAPES", .help = "The least of a range of shapes.", .repeatable = true},
        {.name = "optShapes", .value = "SHAPES", .help = "The typical shapes in the range.", .repeatable = true},
        {.name = "maxShapes", .value = "SHAPES", .help = "The most of the range.", .repeatable = true},
        {.name = "profile", .value = "N", .help = "Starts the range numbered N, from 0.", .repeatable = true},
        {.name = "useProfile", .value = "N", .fallback = "0", .help = "The range to run in."},
        {.name = "noDefaultRange"},
    });

const RegisterFlags kSampleFlags(
    api::kSampleOptions,
    {
        {.name = "loadInputs", .value = "NAME:FILE,...", .help = "One sample, as raw bytes.", .repeatable = true},
    });

const RegisterFlags kAccuracyFlags(
    api::kAccuracyOptions, {
                               {.name = "loadRefOutputs",
                                .value = "NAME:FILE,...",
                                .help = "The expected outputs for --loadInputs, as raw bytes.",
                                .repeatable = true},
                               {.name = "refPair",
                                .value = "N",
                                .help = "Numbers, from 0, the --loadInputs and --loadRefOutputs that follow it.",
                                .repeatable = true},
                           });

const RegisterFlags kTimingFlags(
    "Timing", {
                  {.name = "warmUp", .value = "MS", .fallback = "200", .help = "Run this long before timing."},
                  {.name = "duration",
                   .value = "SECONDS",
                   .fallback = "3",
                   .help = "Time for at least this long; -1 never ends."},
                  {.name = "iterations", .value = "N", .fallback = "10", .help = "Time at least this many runs."},
                  {.name = "sleepTime", .value = "MS", .fallback = "0", .help = "Wait before the first run."},
                  {.name = "idleTime", .value = "MS", .fallback = "0", .help = "Wait between runs."},
                  {.name = "includeDataTransfers", .help = "Copy the inputs in and the outputs out on every run."},
                  {.name = "noCudaGraph", .help = "Launch kernels one by one."},
                  {.name = "noSpinWait", .help = "Sleep while waiting for the device."},
              });

precision::Mode precision_mode(const Arguments& arguments, precision::Mode named) {
  // trtexec's switches add up, as in --fp16 --int8: the lowest type wins.
  constexpr std::pair<const char*, const char*> kSwitches[] = {
      {"best", "auto"}, {"int8", "int8"}, {"fp16", "fp16"}, {"bf16", "bf16"}};
  for (const auto& [flag, mode] : kSwitches) {
    if (!arguments.has(flag)) continue;
    if (arguments.has("precision")) fail("--{} and --precision exclude each other. Keep --precision.", flag);
    return precision::parse_mode(mode);
  }
  return named;
}

std::vector<engine::NamedProfile> named_profiles(const Arguments& arguments) {
  std::map<int64_t, engine::NamedProfile> numbered;
  int64_t present = 0;
  for (const auto& [name, value, text] : arguments.given) {
    if (name == "profile") {
      present = parse_integer(name, value, 0, INT32_MAX);
      if (!numbered.try_emplace(present).second) fail("Profile {} is given twice. Number each one once.", present);
    } else if (name == "minShapes" || name == "optShapes" || name == "maxShapes") {
      engine::NamedProfile& profile = numbered[present];
      engine::NamedShapes& shapes = name == "minShapes" ? profile.min : name == "optShapes" ? profile.opt : profile.max;
      if (!shapes.empty()) fail("--{} is given twice for one profile. Start another with --profile=N.", name);
      shapes = engine::parse_named_shapes(value, name);
    }
  }
  std::vector<engine::NamedProfile> profiles;
  for (auto& [number, profile] : numbered) {
    if (number != profiles.size()) fail("There is no --profile={}. Number them from 0, with no gaps.", profiles.size());
    profiles.push_back(std::move(profile));
  }
  return profiles;
}

accuracy::RawFiles raw_files(const GivenFlag& flag) {
  const auto pairs = engine::parse_named_values(flag.value, flag.name);
  if (pairs.empty()) fail("--{0} is empty. Write --{0}=NAME:FILE.", flag.name);
  return {pairs.begin(), pairs.end()};
}

/// The value of --loadInputs or --loadRefOutputs in each pair, in the pairs' order.
std::vector<accuracy::RawFiles> paired_files(const Arguments& arguments, std::string_view wanted) {
  const std::vector<GivenFlag>& given = arguments.given;
  const bool has_pairs = arguments.has("refPair");
  std::map<int64_t, accuracy::RawFiles> numbered;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i].name == "refPair") {
      const int64_t number = parse_integer("refPair", given[i].value, 0, INT32_MAX);
      const auto follow = [&](const char* first, const char* second) {
        return i + 2 < given.size() && given[i + 1].name == first && given[i + 2].name == second;
      };
      if (!follow("loadInputs", "loadRefOutputs") && !follow("loadRefOutputs", "loadInputs")) {
        fail("--refPair={} must be followed by --loadInputs and --loadRefOutputs.", number);
      }
      if (!numbered.emplace(number, raw_files(given[i + (given[i + 1].name == wanted ? 1 : 2)])).second) {
        fail("--refPair={} is given twice. Number each pair once.", number);
      }
      i += 2;
    } else if (given[i].name == wanted && (has_pairs || !numbered.emplace(0, raw_files(given[i])).second)) {
      fail("--{} is given more than once. For several samples, put --refPair=N before each pair.", wanted);
    }
  }
  std::vector<accuracy::RawFiles> files;
  for (auto& [number, pair] : numbered) {
    if (number != files.size()) fail("There is no --refPair={}. Number them from 0, with no gaps.", files.size());
    files.push_back(std::move(pair));
  }
  return files;
}

/// Each item is "type:layouts", or only the layouts, which are joined by '+'.
std::vector<std::optional<DType>> port_types(const Arguments& arguments, std::string_view flag) {
  constexpr DType kTypes[] = {DType::F32, DType::F16, DType::BF16, DType::I8,
                              DType::I32, DType::I64, DType::U8,   DType::Bool};
  std::vector<std::optional<DType>> types;
  for (const std::string& item : split_list(arguments.text(flag))) {
    const size_t colon = item.find(':');
    if (std::ranges::count(split_list(item.substr(colon + 1), '+'), "chw") == 0) {
      fail("--{} asks for '{}', but inputs and outputs are row-major. Write fp32:chw or fp16:chw.", flag, item);
    }
    const auto* type =
        std::ranges::find_if(kTypes, [&](DType known) { return name_of(known) == item.substr(0, colon); });
    if (colon != std::string::npos && type == std::end(kTypes))
      fail("--{} has an unknown type in '{}'. Write fp32:chw or fp16:chw.", flag, item);
    types.push_back(colon == std::string::npos ? std::nullopt : std::optional(*type));
  }
  return types;
}

int device_number(const Arguments& arguments) { return static_cast<int>(arguments.integer("device", 0, INT16_MAX)); }

}  // namespace

engine::BuildOptions build_options(const Arguments& arguments) {
  if (arguments.text("onnx").empty()) fail("No model is given. Name one with --onnx=FILE.");
  if (arguments.has("loadEngine")) fail("--onnx and --loadEngine exclude each other. Keep one.");
  const api::Settings settings = settings_of(arguments, {api::kModelOptions, api::kSampleOptions});
  engine::BuildOptions options = api::build_options(arguments.text("onnx"), settings.config, pacenote::Precision::Fp32);
  options.target.architecture = architecture(arguments);
  options.precision = precision_mode(arguments, options.precision);
  options.keeps_integers =
      !arguments.verb.empty() && !arguments.has("precision") && options.precision == precision::Mode::Fp32;
  options.profiles = named_profiles(arguments);
  options.shapes = engine::parse_named_shapes(arguments.text("shapes"), "shapes");
  options.samples = sample_options(arguments);
  options.gate = gate_options(arguments);
  options.session = session_options(arguments);
  options.default_range = !arguments.verb.empty() && !arguments.has("noDefaultRange");
  options.port_types = {port_types(arguments, "inputIOFormats"), port_types(arguments, "outputIOFormats")};
  if (options.precision == precision::Mode::Int8 || options.precision == precision::Mode::Auto) {
    options.calibration_cache = arguments.text("calib");
  } else if (arguments.has("calib")) {
    log::warning("--calib is ignored: it needs --int8 or --best.");
  }
  for (const GivenFlag& flag : arguments.given) {
    if (flag.name == "prebuildShapes")
      options.wanted_shapes.push_back(engine::parse_named_shapes(flag.value, flag.name));
  }
  return options;
}

std::string architecture(const Arguments& arguments) {
  // An engine already runs on every GPU of its compute capability.
  if (arguments.choice("hardwareCompatibilityLevel", {"none", "ampere+", "sameComputeCapability"}) != "ampere+") {
    return arguments.text("arch");
  }
  if (arguments.has("arch")) fail("--arch and --hardwareCompatibilityLevel=ampere+ exclude each other. Keep one.");
  return "ampere+";
}

accuracy::SampleOptions sample_options(const Arguments& arguments) {
  if (arguments.has("data") && arguments.text("data").empty()) fail("--data is empty. Name a folder, or remove it.");
  return {.data = arguments.text("data"), .raw = paired_files(arguments, "loadInputs")};
}

accuracy::GateOptions gate_options(const Arguments& arguments) {
  accuracy::GateOptions options = api::gate_options(settings_of(arguments, {api::kAccuracyOptions}).config.accuracy);
  options.labels = labels_path(arguments);
  options.expected = paired_files(arguments, "loadRefOutputs");
  if (options.threshold == 0) options.threshold.reset();  // trtexec's spelling of "unset".
  if (options.loss != accuracy::Loss::L0 && (arguments.has("atol") || arguments.has("rtol"))) {
    fail("--atol and --rtol apply only to --accuracyAlgorithm=l0. Remove them.");
  }
  if (!options.expected.empty()) {
    if (!arguments.has("loadInputs")) fail("--loadRefOutputs needs the inputs that give them. Add --loadInputs.");
    if (!options.threshold) fail("--loadRefOutputs needs a limit. Add --accuracyThreshold=X, above 0.");
  }
  return options;
}

fs::path timing_cache_path(const Arguments& arguments) {
  return arguments.has("noBuilderCache") ? "" : arguments.text("timingCacheFile");
}

fs::path labels_path(const Arguments& arguments) {
  return arguments.text(!arguments.has("labels") && vision::is_dataset_file(arguments.text("data")) ? "data"
                                                                                                    : "labels");
}

vision::ImageOptions image_options(const Arguments& arguments) {
  return {arguments.text("preprocess"), arguments.text("head"), arguments.text("classNames")};
}

SessionOptions session_options(const Arguments& arguments) {
  return {.graph_replay = !arguments.has("noCudaGraph"), .spin_wait = !arguments.has("noSpinWait")};
}

engine::TimingOptions timing_options(const Arguments& arguments) {
  constexpr double kLongest = 1e9;
  return {.warm_up_ms = arguments.number("warmUp", 0, kLongest),
          .duration_s = arguments.number("duration", -1, kLongest),
          .iterations = arguments.integer("iterations", 0),
          .sleep_ms = arguments.number("sleepTime", 0, kLongest),
          .idle_ms = arguments.number("idleTime", 0, kLongest),
          .transfers = arguments.has("includeDataTransfers")};
}

engine::Engine load_engine(const Arguments& arguments) {
  if (arguments.text("loadEngine").empty()) fail("No engine is given. Name one with --loadEngine=FILE.");
  engine::Engine loaded = engine::read_engine(arguments.text("loadEngine"));
  if (arguments.has("backend") && arguments.choice("backend", {"cpu", "cuda"}) != loaded.backend) {
    fail("The engine was built for the {} back end. Remove --backend, or build it again.", loaded.backend);
  }
  return loaded;
}

std::shared_ptr<const engine::Runtime> load_runtime(const Arguments& arguments) {
  return std::make_shared<engine::Runtime>(load_engine(arguments), device_number(arguments));
}

}  // namespace pn::cli
