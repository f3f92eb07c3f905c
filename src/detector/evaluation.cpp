#include "detector/evaluation.h"

#include "base/log.h"

namespace pn::detector {

Evaluation evaluate(Detector& detector, const std::vector<fs::path>& images, const accuracy::Labels& labels) {
  // Equal scores rank in the order in which they are added, so that must not depend on the threads.
  std::vector<std::optional<std::pair<accuracy::Truth, vision::Detections>>> results(images.size());
  detector.detect_files(images, [&](FileResult file) {
    if (!file.image) return log::warning("{} It is skipped.", file.error);
    results[file.index] = {labels.truth(images[file.index], file.image->width, file.image->height),
                           std::move(file.detections)};
  });
  Evaluation evaluation;
  accuracy::MeanPrecision precision;
  for (auto& result : results) {
    if (!result) continue;
    precision.add(result->first, std::move(result->second));
    ++evaluation.images;
  }
  evaluation.precision = precision.result();
  if (evaluation.images == 0) fail("None of the images can be read. Give JPEG or PNG files.");
  if (evaluation.precision.boxes == 0)
    fail("The labels hold no boxes ({}). Name others with --labels.", labels.description());
  return evaluation;
}

}  // namespace pn::detector
