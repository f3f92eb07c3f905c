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
    {"useDLACore buildDLAStandalone layerDeviceTypes uint8AsymmetricQuantizationDLA",
     "Pacenote does not target the DLA. Remove it."},
    {"plugins staticPlugins dynamicPlugins setPluginsToSerialize safetyPlugins",
     "Pacenote loads no TensorRT plugins. Export the model with standard ONNX operators."},
    {"layerPrecisions layerOutputTypes", "Set one layer's type with --setBuildRoute=-precision@LAYER=fp32."},
    {"batch maxBatch", "The batch is part of the shape. Use --shapes=NAME:8x3x224x224."},
    {"refit stripWeights stripAllWeights weightless timeRefit dumpRefit refitFromOnnx",
     "An engine holds its weights. Build it again for new ones: the kernels are cached."},
    {"runtimePlatform", "An engine is for Linux. Remove it."},
    {"markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors",
     "Make the tensors outputs of the model, or find the layer at fault with 'pacenote explain'."},
    {"distributiveIndependence decomposableAttentions", "Such decisions are knobs here. --helpBuildRoute lists them."},
    {"getPlanVersionOnly", "'pacenote inspect' describes an engine."},
    {"safe consistency restricted dumpKernelText remoteAutoTuningConfig", "Pacenote has no safety runtime. Remove it."},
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
