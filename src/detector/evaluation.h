// A detector's accuracy on labelled pictures.
#pragma once

#include "accuracy/labels.h"
#include "detector/detector.h"

namespace pn::detector {

struct Evaluation {
  accuracy::MeanPrecision::Result precision;
  size_t images = 0;  // Those that could be read. The log names the others.
};

Evaluation evaluate(Detector& detector, const std::vector<fs::path>& images, const accuracy::Labels& labels);

}  // namespace pn::detector
