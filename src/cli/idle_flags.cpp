#include "cli/idle_flags.h"

#include <algorithm>

#include "base/log.h"
#include "vision/text.h"

namespace pn::cli {
namespace {

struct IdleFlags {
  std::string_view names;  // One that takes a value ends in '='.
  std::string_view reason;
};

/// trtexec's, which change no result here.
constexpr IdleFlags kScriptFlags[] = {
    {"useCudaGraph noDataTransfers useSpinWait separateProfileRun explicitBatch directIO", "it is the default"},
    {"stronglyTyped precisionConstraints= fp8 int4", "--precision and the model decide the types"},
    {"threads", "each stream has a thread"},
    {"exposeDMA", "copies never overlap a stream's runs"},
    {"useManagedMemory", "buffers are device memory"},
    {"memPoolSize= workspace= allocationStrategy= persistentCacheRatio= monitorMemory allowWeightStreaming "
     "weightStreamingBudget=",
     "an engine's memory is planned whole, and a sweep can cap it"},
    {"noCompilationCache errorOnTimingCacheMiss tempdir= tempfileControls= asyncFileReader",
     "it steers TensorRT's own files; caches are in $PACENOTE_CACHE"},
    {"tacticSources= sparsity= maxAuxStreams= tilingOptimizationLevel= l2LimitForTiling= maxTactics= avgTiming= "
     "minTiming= heuristic preview=",
     "such decisions are knobs here, which --helpBuildRoute lists"},
    {"versionCompatible vc excludeLeanRuntime useRuntime= leanDLLPath=", "every later Pacenote reads an engine"},
    {"calibProfile= minShapesCalib= optShapesCalib= maxShapesCalib=", "calibration takes its shapes from the samples"},
    {"allowGPUFallback pluginInstanceNorm pi ignoreParsedPluginLibs", "there is no DLA, and no plugin"},
    {"dumpOptimizationProfile nvtxMode=", "'pacenote inspect' describes an engine"},
};

std::vector<Flag> script_flags() {
  std::vector<Flag> flags;
  for (const IdleFlags& kind : kScriptFlags) {
    for (const std::string_view name : vision::pieces(kind.names, " ")) {
      flags.push_back({.name = name.substr(0, name.find('=')), .value = name.ends_with('=') ? "VALUE" : ""});
    }
  }
  return flags;
}

const RegisterFlags kIdleFlags("Accepted for trtexec's scripts", script_flags());

/// What a kind of command has no use for. Both are flags, or the first words of groups' titles.
struct FlagScope {
  std::string_view command;
  std::string_view ignored;
  std::string_view except;
  std::string_view reason;
};

constexpr std::string_view kEveryGroup = "Model Shapes Samples Accuracy Timing Reports Pictures Tuning";
constexpr FlagScope kScopes[] = {
    {"build", "Timing Reports Pictures Tuning useProfile",
     "skipInference buildOnly noCudaGraph noSpinWait exportLayerInfo dumpLayerInfo profilingVerbosity",
     "this command only builds; 'pacenote run', 'detect' and 'tune' do more"},
    {"load", kEveryGroup,
     "loadEngine backend device timeDeserialize iterations skipInference buildOnly exportLayerInfo dumpLayerInfo "
     "profilingVerbosity",
     "this command only loads an engine"},
    {"build and run", "Pictures Tuning", "", "it belongs to 'pacenote detect' or to a sweep"},
    {"run", "Model Shapes Accuracy Pictures Tuning preprocess head classNames",
     "loadEngine backend device shapes useProfile loadRefOutputs refPair accuracyAlgorithm accuracyThreshold atol rtol",
     "it does not apply to running an engine that is already built"},
    {"explain", "Timing Reports Pictures Tuning saveEngine timingCacheFile builderOptimizationLevel useProfile",
     "noCudaGraph noSpinWait", "'explain' neither saves nor times an engine"},
    {"detect", kEveryGroup,
     "Pictures loadEngine backend device data preprocess head classNames noCudaGraph noSpinWait warmUp duration "
     "iterations",
     "'detect' has no use for it"},
    {"eval", kEveryGroup,
     "Pictures loadEngine backend device data preprocess head classNames noCudaGraph noSpinWait labels",
     "'eval' has no use for it"},
    {"compare", kEveryGroup,
     "Samples Accuracy loadEngine backend device noCudaGraph noSpinWait warmUp duration iterations minScore nmsOverlap "
     "maxDetections",
     "'compare' has no use for it"},
    {"inspect",
     "Accuracy Pictures Tuning saveEngine exportTimes exportOutput exportProfile dumpOutput "
     "dumpRawBindingsToFile",
     "", "'inspect' has no use for it"},
    {"tune", "Pictures percentile avgRuns profilingVerbosity dumpRawBindingsToFile tuningResultFile useProfile", "",
     "a sweep has no use for it"},
};

/// Flags that do nothing unless one of some others is given, in the commands named.
struct Dependent {
  std::string_view flags, needs, commands;
};

constexpr Dependent kDependents[] = {
    {"labels", "maxMapDrop", "build,build and run,explain,tune"},
    {"accuracyAlgorithm atol rtol", "accuracyThreshold", "build,build and run,run,explain,compare"},
    {"accuracyThreshold", "loadRefOutputs", "run"},
    {"warmUp duration iterations", "timeStages frameRate", "detect"},
    {"maxSlowdown", "manifest", "tune"},
};

bool is_listed(std::string_view list, std::string_view word, std::string_view separators = " =") {
  return std::ranges::count(vision::pieces(list, separators), word) > 0;
}

bool covers(std::string_view list, std::string_view flag) {
  return is_listed(list, flag) || std::ranges::any_of(flag_groups(), [&](const FlagGroup& group) {
           return is_listed(list, group.title.substr(0, group.title.find(' '))) &&
                  std::ranges::count(group.flags, flag, &Flag::name) > 0;
         });
}

std::string_view kind_of(const Command& command) {
  const Arguments& arguments = command.arguments;
  if (command.verb && command.verb->name != "run") return command.verb->name;
  const bool runs = !arguments.has("skipInference") && !arguments.has("buildOnly");
  if (arguments.has("loadEngine")) return runs && !arguments.has("timeDeserialize") ? "run" : "load";
  return runs ? "build and run" : "build";
}

/// Empty if the flag has its effect.
std::string why_idle(const Arguments& arguments, std::string_view kind, std::string_view flag) {
  for (const auto& [names, reason] : kScriptFlags) {
    if (is_listed(names, flag)) return std::string(reason);
  }
  for (const FlagScope& scope : kScopes) {
    if (scope.command == kind && covers(scope.ignored, flag) && !covers(scope.except, flag))
      return std::string(scope.reason);
  }
  for (const auto& [flags, needs, commands] : kDependents) {
    const std::vector<std::string_view> needed = vision::pieces(needs, " ");
    if (is_listed(flags, flag) && is_listed(commands, kind, ",") &&
        std::ranges::none_of(needed, [&](std::string_view other) { return arguments.has(other); })) {
      return fmt::format("it needs --{}", needed.front());
    }
  }
  return {};
}

}  // namespace

void warn_of_idle_flags(const Command& command) {
  const Arguments& arguments = command.arguments;
  // An outside builder gets the flags, and a resumed sweep or a manifest brings more of its own.
  if (arguments.has("builder") || arguments.has("continue") || arguments.has("manifest")) return;
  for (const GivenFlag& given : arguments.given) {
    if (const std::string reason = why_idle(arguments, kind_of(command), given.name); !reason.empty()) {
      log::warning("--{} is ignored: {}.", given.name, reason);
    } else if (find_flag(given.name)->value.empty() && !given.value.empty() &&
               !is_listed("1 true on yes", given.value)) {
      log::warning("--{} is a switch, so it is on and its value '{}' is ignored. Remove it to turn it off.", given.name,
                   given.value);
    }
  }
}

}  // namespace pn::cli
