#include "cli/foreign_flags.h"

#include <algorithm>

#include "base/error.h"
#include "cli/flags.h"
#include "route/nearest.h"

namespace pn::cli {
namespace {

struct ForeignFlags {
  std::string_view names;
  std::string_view remedy;
};

constexpr ForeignFlags kForeignFlags[] = {
    {"useDLACore allowGPUFallback buildDLAStandalone", "Pacenote does not target the DLA. Remove it."},
    {"plugins staticPlugins dynamicPlugins setPluginsToSerialize ignoreParsedPluginLibs pluginInstanceNorm",
     "Pacenote loads no TensorRT plugins. Export the model with standard ONNX operators."},
    {"calib calibProfile", "Pacenote calibrates for itself. Give it real samples with --data=FOLDER."},
    {"precisionConstraints layerPrecisions layerOutputTypes",
     "Set one layer's type with --setBuildRoute=-precision@LAYER=fp32."},
    {"fp8 int4", "--precision takes fp32, fp16, bf16, int8 or auto."},
    {"workspace", "Use --memPoolSize=workspace:N."},
    {"batch maxBatch explicitBatch", "The batch is part of the shape. Use --shapes=NAME:8x3x224x224."},
    {"buildOnly", "Use --skipInference."},
    {"inputIOFormats outputIOFormats", "Inputs and outputs are row-major, in the model's own types. Remove it."},
    {"refit stripWeights stripAllWeights weightless allowWeightStreaming weightStreamingBudget timeRefit",
     "An engine holds its weights. Build it again for new ones: the kernels are cached."},
    {"versionCompatible vc excludeLeanRuntime useRuntime leanDLLPath hardwareCompatibilityLevel runtimePlatform",
     "Every later Pacenote reads an engine, and --arch names the GPU that it is for. Remove it."},
    {"tacticSources sparsity maxAuxStreams tilingOptimizationLevel maxTactics avgTiming preview directIO",
     "Such decisions are knobs here. --helpBuildRoute lists them."},
    {"safe consistency restricted", "Pacenote has no safety runtime. Remove it."},
    {"uff model deploy", "Pacenote reads ONNX only. Use --onnx=FILE."},
};

}  // namespace

void refuse_flag(std::string_view name) {
  if (find_flag(name)) fail("Write -{0} with two dashes: --{0}.", name);
  for (const auto& [names, remedy] : kForeignFlags) {
    if (std::ranges::count(split_list(names, ' '), name) > 0) {
      fail("--{} belongs to trtexec and has no meaning here. {}", name, remedy);
    }
  }
  std::vector<std::string> known;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) known.push_back(fmt::format("--{}", flag.name));
  }
  fail("Unknown flag --{}.{} --help lists the flags.", name, did_you_mean(fmt::format("--{}", name), known));
}

}  // namespace pn::cli
