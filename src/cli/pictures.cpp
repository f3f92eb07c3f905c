#include "cli/pictures.h"

#include <algorithm>
#include <set>

#include "cli/build_flags.h"

namespace pn::cli {
namespace {

constexpr size_t kTimedImages = 32;

const RegisterFlags kPictureFlags(
    "Pictures (detect and eval)",
    {{.name = "exportDetections", .value = "FILE", .help = "Write the detections as COCO results JSON."},
     {.name = "saveImages", .value = "FOLDER", .help = "Write each picture with its labelled boxes."},
     {.name = "minScore",
      .value = "X",
      .fallback = "0.001",
      .help = "Drop detections that score less. Unless this is given, only those from 0.25 up are drawn and listed."},
     {.name = "nmsOverlap",
      .value = "X",
      .fallback = "0.7",
      .help = "Suppress a box that overlaps a better one of its class by more than this."},
     {.name = "maxDetections", .value = "N", .fallback = "300", .help = "The most to keep for one picture."},
     {.name = "timeStages", .help = "Time decode, preprocess, copy, engine and postprocess apart, for --duration."},
     {.name = "frameRate", .value = "HZ", .help = "As --timeStages, with frames arriving at a camera's rate."}});

using Batch = std::vector<std::string>;  // Of encoded pictures.

std::vector<Batch> readable_batches(const std::vector<fs::path>& images, size_t batch_size) {
  std::vector<std::string> files;
  for (size_t i = 0; i < images.size() && files.size() < kTimedImages; ++i) {
    try {
      vision::read_image(images[i]);
      files.push_back(read_file(images[i]));
    } catch (const Error&) {
      continue;  // The detection run has named it.
    }
  }
  std::vector<Batch> batches(ceil_div(std::ssize(files), static_cast<int64_t>(batch_size)));
  for (size_t i = 0; i < batches.size() * batch_size; ++i) batches[i / batch_size].push_back(files[i % files.size()]);
  return batches;
}

/// Calls step(number, is_counted) through the warm-up and the duration, at most once in each `period_ms`.
void repeat_timed(const engine::TimingOptions& timing, double period_ms,
                  const std::function<void(size_t, bool)>& step) {
  detector::LapTimer timer;
  double elapsed = 0;
  int64_t counted = 0;
  const double end = timing.warm_up_ms + timing.duration_s * 1000 / 2;  // Stages and wholes share the duration.
  for (size_t number = 0; elapsed < end || counted < std::max<int64_t>(timing.iterations, 1); ++number) {
    const bool warm = number > 0 && elapsed >= timing.warm_up_ms;
    step(number, warm);
    counted += warm ? 1 : 0;
    const double busy = timer.lap();
    if (busy < period_ms) std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(period_ms - busy));
    elapsed += busy + timer.lap();
  }
}

}  // namespace

detector::DetectorOptions detector_options(const Arguments& arguments) {
  return {
      image_options(arguments),
      {static_cast<float>(arguments.number("minScore", 0, 1)), static_cast<float>(arguments.number("nmsOverlap", 0, 1)),
       static_cast<int>(arguments.integer("maxDetections", 1, INT32_MAX))},
      session_options(arguments)};
}

std::vector<fs::path> given_images(const Arguments& arguments) {
  std::vector<std::string> places = arguments.operands;
  if (arguments.has("data")) places.push_back(arguments.text("data"));
  if (places.empty()) fail("No images are given. Name files or folders after the engine, or with --data=FOLDER.");
  std::vector<fs::path> images;
  std::set<fs::path> seen;
  for (const std::string& place : places) {
    for (fs::path& image : vision::find_images(place)) {
      if (seen.insert(fs::absolute(image).lexically_normal()).second) images.push_back(std::move(image));
    }
  }
  if (images.empty()) fail("There are no pictures in {}.", places.front());
  return images;
}

void report_stage_times(const Arguments& arguments, detector::Detector& detector, const std::vector<fs::path>& images) {
  const engine::TimingOptions timing = timing_options(arguments);
  const double period_ms = arguments.has("frameRate") ? 1000 / arguments.number("frameRate", 0.1, 1e6) : 0;
  const size_t batch_size = detector.recipe().preprocessing.batch;
  const std::vector<Batch> batches = readable_batches(images, batch_size);
  std::vector<std::vector<vision::Image>> decoded(batches.size(), std::vector<vision::Image>(batch_size));
  std::vector<std::vector<vision::Frame>> frames(batches.size(), std::vector<vision::Frame>(batch_size));
  const auto decode = [&](size_t batch) {
    for (size_t slot = 0; slot < batch_size; ++slot) {
      vision::decode_image(batches[batch][slot], decoded[batch][slot]);
      frames[batch][slot] = decoded[batch][slot].frame();
    }
  };
  for (size_t batch = 0; batch < batches.size(); ++batch) decode(batch);

  constexpr std::array kRows{"decode", "preprocess", "copy", "engine", "postprocess", "frame to boxes"};
  std::array<std::vector<double>, kRows.size()> times;
  repeat_timed(timing, period_ms, [&](size_t number, bool counted) {
    detector::LapTimer timer;
    decode(number % batches.size());
    const double decoding = timer.lap();
    const auto [preprocess, copy, engine, postprocess] = detector.time_stages(frames[number % batches.size()]);
    const std::array stages{decoding, preprocess, copy, engine, postprocess};
    for (size_t row = 0; counted && row < stages.size(); ++row) times[row].push_back(stages[row]);
  });
  size_t late = 0;
  repeat_timed(timing, period_ms, [&](size_t number, bool counted) {
    detector::LapTimer timer;
    detector.detect(frames[number % batches.size()]);
    if (counted) times.back().push_back(timer.lap());
    late += counted && times.back().back() > period_ms ? 1 : 0;
  });

  fmt::print("\n{:<20}{:>10}{:>10}{:>10}{:>10}\n", batch_size > 1 ? "ms for each batch" : "ms for each frame", "median",
             "p90", "p99", "max");
  for (size_t row = 0; row < kRows.size(); ++row) {
    const engine::Distribution spread(times[row]);
    fmt::print("{:<20}{:>10.3f}{:>10.3f}{:>10.3f}{:>10.3f}\n", kRows[row], spread.median(), spread.percentile(90),
               spread.percentile(99), spread.max());
  }
  fmt::print("Each stage is timed alone. The last row times all but decode together, as an application runs them.\n");
  if (period_ms > 0) {
    fmt::print("At {} frames a second, {} of {} were late.\n", arguments.text("frameRate"), late, times.back().size());
  }
}

}  // namespace pn::cli
