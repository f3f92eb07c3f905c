// What the verbs that take pictures share.
#pragma once

#include "cli/flags.h"
#include "detector/detector.h"

namespace pn::cli {

detector::DetectorOptions detector_options(const Arguments& arguments);
/// Those of --data and of the operands. Throws Error if there are none.
std::vector<fs::path> given_images(const Arguments& arguments);
/// Prints the percentiles of each stage, and of the whole, over some of `images`.
void report_stage_times(const Arguments& arguments, detector::Detector& detector, const std::vector<fs::path>& images);

}  // namespace pn::cli
