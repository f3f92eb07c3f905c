// `pacenote detect` and `pacenote eval`.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/log.h"
#include "cli/build_flags.h"
#include "cli/pictures.h"
#include "cli/verbs.h"
#include "detector/evaluation.h"
#include "vision/drawing.h"
#include "vision/text.h"

namespace pn::cli {
namespace {

constexpr double kShownScore = 0.25;

/// Each image's path below the deepest folder that holds them all.
std::vector<fs::path> relative_names(const std::vector<fs::path>& images) {
  std::vector<fs::path> names;
  names.reserve(images.size());
  for (const fs::path& image : images) names.push_back(fs::absolute(image).lexically_normal());
  fs::path root = names.front().parent_path();
  for (const fs::path& name : names) {
    while (std::mismatch(root.begin(), root.end(), name.begin(), name.end()).first != root.end())
      root = root.parent_path();
  }
  for (fs::path& name : names) name = name.lexically_relative(root);
  return names;
}

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// As JSON: the number that is the file's name, as in COCO, else its name. Ids that would clash become paths.
std::vector<std::string> image_ids(const std::vector<fs::path>& names) {
  std::vector<std::string> ids;
  std::map<std::string, int> uses;
  ids.reserve(names.size());
  for (const fs::path& name : names) {
    const std::string stem = name.stem().string();
    const bool is_number =
        !stem.empty() && stem.size() < 19 && stem.find_first_not_of("0123456789") == std::string::npos;
    ++uses[ids.emplace_back(is_number ? std::to_string(std::stoll(stem)) : json_string(stem))];
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (uses[ids[i]] > 1) ids[i] = json_string(names[i].string());
  }
  return ids;
}

std::string coco_results(const std::vector<fs::path>& names, const std::vector<vision::Detections>& found) {
  const std::vector<std::string> ids = image_ids(names);
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string name = json_string(names[i].string());
    for (const vision::Detection& box : found[i]) {
      if (!std::isfinite(box.area() + box.score)) continue;
      text += fmt::format(
          R"({}{{"image_id": {}, "file_name": {}, "category_id": {}, "bbox": [{:.3f}, {:.3f}, {:.3f}, {:.3f}], "score": {}}})",
          text.empty() ? "" : ",\n", ids[i], name, box.label, box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1,
          box.score);
    }
  }
  return "[" + text + "]\n";
}

/// Makes the folders, and refuses to write over an original.
std::vector<fs::path> prepare_saved_images(const fs::path& folder, const std::vector<fs::path>& images,
                                           const std::vector<fs::path>& names) {
  if (folder.empty()) fail("--saveImages is empty. Name a folder.");
  std::error_code error;
  std::set<fs::path> originals;
  for (const fs::path& image : images) originals.insert(fs::weakly_canonical(image, error));
  std::vector<fs::path> targets;
  targets.reserve(names.size());
  for (const fs::path& name : names) {
    fs::path& target = targets.emplace_back(folder / name);
    const std::string extension = vision::lower_case(name.extension().string());
    if (extension != ".png" && !extension.starts_with(".jpg") && !extension.starts_with(".jpe") && extension != ".jfif")
      target += ".png";
    if (originals.contains(fs::weakly_canonical(target, error))) {
      fail("--saveImages would write over {}, which is one of the inputs. Name another folder.", target.string());
    }
  }
  for (const fs::path& target : targets) {
    fs::create_directories(target.parent_path(), error);
    if (error) fail("Cannot make the folder {}: {}.", target.parent_path().string(), error.message());
  }
  check_writable(targets.front());
  return targets;
}

/// Such as "2 person, 1 dog".
std::string tally(const detector::Detector& detector, const vision::Detections& found, double least_score) {
  std::map<int32_t, int> counts;
  for (const vision::Detection& box : found) {
    if (box.score >= least_score) ++counts[box.label];
  }
  std::string text;
  for (const auto& [label, count] : counts) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, detector.class_name(label));
  }
  return text.empty() ? "nothing" : text;
}

void describe_pipeline(const detector::Detector& detector) {
  const detector::Recipe& recipe = detector.recipe();
  log::info("Head {}; {}x{}, {}; processed on the {}", name_of(recipe.head.kind), recipe.preprocessing.width,
            recipe.preprocessing.height, recipe.preprocessing.text(), detector.on_device() ? "GPU" : "host");
}

int detect_verb(const Arguments& arguments) {
  const detector::DetectorOptions options = detector_options(arguments);
  const double shown_score = arguments.has("minScore") ? options.decode.min_score : kShownScore;
  if (arguments.has("frameRate")) (void)arguments.number("frameRate", 0.1, 1e6);
  const bool exports = arguments.has("exportDetections");
  if (exports) check_writable(arguments.text("exportDetections"));
  detector::Detector detector(load_runtime(arguments), options);
  const std::vector<fs::path> images = given_images(arguments);
  const std::vector<fs::path> names = relative_names(images);
  std::vector<fs::path> saved;
  if (arguments.has("saveImages")) saved = prepare_saved_images(arguments.text("saveImages"), images, names);
  describe_pipeline(detector);

  std::vector<vision::Detections> found(images.size());
  std::vector<std::string> errors(images.size());
  detector::LapTimer timer;
  detector.detect_files(images, [&](detector::FileResult file) {
    if (!file.image) log::warning("{} It is skipped.", errors[file.index] = file.error);
    if (file.image && !saved.empty()) {
      for (auto box = file.detections.rbegin(); box != file.detections.rend(); ++box) {
        if (box->score >= shown_score) vision::draw_detection(*file.image, *box, detector.class_name(box->label));
      }
      vision::write_image(saved[file.index], *file.image);
    }
    found[file.index] = std::move(file.detections);
  });
  const double seconds = timer.lap() / 1000;
  const auto read = static_cast<size_t>(std::ranges::count(errors, ""));
  if (read == 0) fail("None of the images can be read. Give JPEG or PNG files.");

  if (exports) write_file(arguments.text("exportDetections"), coco_results(names, found));
  for (size_t i = 0; i < images.size() && !exports; ++i) {
    std::string line = fmt::format("{}: {}", images[i].string(), tally(detector, found[i], shown_score));
    std::ranges::replace_if(
        line, [](unsigned char letter) { return letter < ' ' || letter == 127; }, '?');
    if (errors[i].empty()) fmt::print("{}\n", line);
  }
  log::info("{} image{} in {:.3f} s: {:.1f} images a second{}", read, read == 1 ? "" : "s", seconds,
            static_cast<double>(read) / seconds,
            read < images.size() ? fmt::format("; {} skipped", images.size() - read) : "");
  if (arguments.has("timeStages") || arguments.has("frameRate")) report_stage_times(arguments, detector, images);
  return 0;
}

int eval_verb(const Arguments& arguments) {
  for (const char* flag : {"exportDetections", "saveImages", "timeStages", "frameRate"}) {
    if (arguments.has(flag)) fail("--{} belongs to `pacenote detect`. Run that verb for it.", flag);
  }
  detector::Detector detector(load_runtime(arguments), detector_options(arguments));
  const std::vector<fs::path> images = given_images(arguments);
  const auto labels = accuracy::Labels::open(labels_path(arguments), images, detector.model());
  if (!labels) {
    fail(
        "No labels were found for the images. Put YOLO files in a 'labels' folder beside the 'images' folder, or name "
        "a folder of them or a COCO file with --labels.");
  }
  describe_pipeline(detector);
  const auto [precision, count] = detector::evaluate(detector, images, *labels);
  log::info("{} images and {} true boxes, from {}", count, precision.boxes, labels->description());
  fmt::print("mAP50 {:.4f} mAP50-95 {:.4f}\n", precision.map50, precision.map50_95);
  return 0;
}

const RegisterVerb kDetectVerb({.name = "detect",
                                .usage = "ENGINE IMAGES...",
                                .help = "Find objects in image files and folders.",
                                .operand_flag = "loadEngine",
                                .more_operands = true,
                                .banners = false,
                                .run = detect_verb});

const RegisterVerb kEvalVerb({.name = "eval",
                              .usage = "ENGINE --data=FOLDER",
                              .help = "Print a detector's mAP50 and mAP50-95, from YOLO or COCO labels.",
                              .operand_flag = "loadEngine",
                              .more_operands = true,
                              .banners = false,
                              .run = eval_verb});

}  // namespace
}  // namespace pn::cli
