// TensorRT's calibration cache: a line such as "TRT-8601-EntropyCalibration2", then "tensor: scale" lines, each scale
// as the hexadecimal bits of an FP32 number. A tensor's range is 127 of its scales either way.
#pragma once

#include <map>

#include "base/files.h"
#include "precision/calibration.h"

namespace pn::precision {

/// Makes the cache's ranges those of `data`, ahead of any that its samples would give. `graph` is as imported, and
/// `result_names` gives each ONNX node's tensor. Throws Error if the cache is malformed, or is another model's.
void take_tensorrt_ranges(const fs::path& cache, const Graph& graph,
                          const std::map<std::string, std::string>& result_names, CalibrationData& data);

}  // namespace pn::precision
