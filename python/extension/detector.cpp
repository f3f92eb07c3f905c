#include "pacenote/detector.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "shared_engine.h"

namespace pacenote::python {
namespace {

using Pixels = nb::ndarray<nb::ro, uint8_t, nb::shape<-1, -1, 3>, nb::device::cpu>;

/// The rows may be padded, and the channels reversed, as in image[..., ::-1]. The Python side copies anything else.
Frame frame_of(const Pixels& pixels, bool bgr) {
  const bool reversed = pixels.stride(2) < 0;
  return {pixels.data() - (reversed ? 2 : 0), static_cast<int>(std::min<size_t>(pixels.shape(1), INT32_MAX)),
          static_cast<int>(std::min<size_t>(pixels.shape(0), INT32_MAX)), pixels.stride(0), bgr != reversed};
}

/// Boxes, scores and labels.
nb::tuple arrays_of(const Detections& detections) {
  const auto count = static_cast<int64_t>(detections.size());
  const Tensor boxes(DataType::F32, {count, 4});
  const Tensor scores(DataType::F32, {count});
  const Tensor labels(DataType::I32, {count});
  for (size_t i = 0; i < detections.size(); ++i) {
    const Detection& found = detections[i];
    std::ranges::copy(std::array{found.x1, found.y1, found.x2, found.y2}, &boxes.as<float>()[4 * i]);
    scores.as<float>()[i] = found.score;
    labels.as<int32_t>()[i] = found.label;
  }
  return nb::make_tuple(to_numpy(boxes), to_numpy(scores), to_numpy(labels));
}

nb::list detect_frames(const Detector& detector, const std::vector<Pixels>& images, bool bgr) {
  std::vector<Frame> frames;
  frames.reserve(images.size());
  for (const Pixels& pixels : images) frames.push_back(frame_of(pixels, bgr));
  const std::vector<Detections> found = [&] {
    const nb::gil_scoped_release released;
    return detector.detect(frames);
  }();
  nb::list results;
  for (const Detections& detections : found) results.append(arrays_of(detections));
  return results;
}

nb::list detect_files(const Detector& detector, const std::vector<std::filesystem::path>& paths,
                      const nb::callable& carry_on) {
  const std::vector<FileDetections> found = [&] {
    const nb::gil_scoped_release released;
    return detector.detect_files(paths, [&] {
      const nb::gil_scoped_acquire acquired;
      if (!nb::cast<bool>(carry_on())) throw Error("The work was interrupted.");
    });
  }();
  nb::list results;
  for (const FileDetections& file : found) {
    const nb::object error = nb::steal(PyUnicode_DecodeFSDefault(file.error.c_str()));
    results.append(nb::make_tuple(file.path, file.width, file.height, arrays_of(file.detections), error));
  }
  return results;
}

}  // namespace

void bind_detector(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Detector>(module, "Detector")
      .def(
          "__init__",
          [](Detector* self, const SharedEngine& engine, float min_score, float max_overlap, int max_detections,
             const std::string& preprocess, const std::string& head, const std::string& class_names) {
            new (self)
                Detector(engine.engine(), {min_score, max_overlap, max_detections, preprocess, head, class_names});
          },
          WithoutGil())
      .def("class_names", &Detector::class_names)
      .def("detect", detect_frames)
      .def("detect_files", detect_files);
}

}  // namespace pacenote::python
