#include "pacenote/detector.h"

#include "api/bridge.h"
#include "detector/detector.h"

namespace pacenote {
namespace {

Detections public_detections(const pn::vision::Detections& found) {
  Detections detections;
  detections.reserve(found.size());
  for (const auto& [x1, y1, x2, y2, score, label] : found) detections.push_back({x1, y1, x2, y2, score, label});
  return detections;
}

}  // namespace

struct Detector::State : pn::detector::Detector {
  using pn::detector::Detector::Detector;
};

Detector::Detector(const Engine& engine, const DetectorOptions& options)
    : state_(std::make_shared<State>(
          detail::Access::runtime(engine),
          pn::detector::DetectorOptions{{options.preprocess, options.head, options.class_names},
                                        {options.min_score, options.max_overlap, options.max_detections}})) {}

Detections Detector::detect(const Frame& frame) const { return std::move(detect({&frame, 1})[0]); }

std::vector<Detections> Detector::detect(std::span<const Frame> frames) const {
  std::vector<pn::vision::Frame> borrowed;
  borrowed.reserve(frames.size());
  for (const auto& [pixels, width, height, row_bytes, bgr] : frames) {
    borrowed.push_back({pixels, width, height, row_bytes == 0 ? int64_t{3} * width : row_bytes, bgr});
  }
  std::vector<Detections> all;
  all.reserve(frames.size());
  for (const pn::vision::Detections& found : state_->detect(borrowed)) all.push_back(public_detections(found));
  return all;
}

Detections Detector::detect_file(const std::filesystem::path& path) const {
  const pn::vision::Image image = pn::vision::read_image(path);
  return detect(Frame{image.pixels.data(), image.width, image.height});
}

std::vector<FileDetections> Detector::detect_files(const std::vector<std::filesystem::path>& paths,
                                                   const std::function<void()>& on_file) const {
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& path : paths)
    std::ranges::move(pn::vision::find_images(path), std::back_inserter(files));
  std::vector<FileDetections> results(files.size());
  state_->detect_files(files, [&](const pn::detector::FileResult& file) {
    results[file.index] = {files[file.index], file.image ? file.image->width : 0, file.image ? file.image->height : 0,
                           public_detections(file.detections), file.error};
    if (on_file) on_file();
  });
  return results;
}

const std::vector<std::string>& Detector::class_names() const { return state_->class_names(); }

}  // namespace pacenote
