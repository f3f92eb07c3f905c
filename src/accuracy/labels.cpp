#include "accuracy/labels.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "vision/text.h"

namespace pn::accuracy {
namespace {

bool is_plain_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

/// "a/b/c.jpg", "b/c.jpg" and "c.jpg".
std::vector<fs::path> path_endings(const fs::path& path) {
  std::vector<fs::path> endings;
  for (const fs::path& part : fs::absolute(path).lexically_normal().relative_path()) {
    for (fs::path& ending : endings) ending /= part;
    endings.push_back(part);
  }
  return endings;
}

/// A line is a class and a box's centre and size, which key points may follow, or a class and a polygon.
std::optional<vision::Detection> parse_yolo_line(std::string_view line, double width, double height) {
  std::vector<double> v;
  for (const std::string_view word : vision::pieces(line, " \t,")) {
    const std::optional<double> number = vision::to_number(word);
    if (!number) return std::nullopt;
    v.push_back(*number);
  }
  if (v.size() < 5 || v[0] < 0 || v[0] > 1e6 || v[0] != std::floor(v[0])) return std::nullopt;
  if (std::any_of(v.begin() + 1, v.begin() + 5, [](double share) { return share < -0.5 || share > 1.5; })) {
    return std::nullopt;
  }
  std::array<double, 4> box{v[1] - v[3] / 2, v[2] - v[4] / 2, v[1] + v[3] / 2, v[2] + v[4] / 2};
  if (v.size() > 5 && v.size() % 2 == 1 && *std::max_element(v.begin() + 1, v.end()) < 1.5) {
    box = {v[1], v[2], v[1], v[2]};
    for (size_t i = 3; i < v.size(); i += 2) {
      box = {std::min(box[0], v[i]), std::min(box[1], v[i + 1]), std::max(box[2], v[i]), std::max(box[3], v[i + 1])};
    }
  }
  return vision::Detection{static_cast<float>(box[0] * width),
                           static_cast<float>(box[1] * height),
                           static_cast<float>(box[2] * width),
                           static_cast<float>(box[3] * height),
                           1,
                           static_cast<int32_t>(v[0])};
}

std::map<int64_t, int32_t> labels_by_category(const nlohmann::json& file, const std::vector<std::string>& class_names) {
  std::map<int64_t, std::string> names;
  for (const auto& category : file.at("categories")) names[category.at("id")] = category.value("name", "");
  std::set<int64_t> used;
  for (const auto& annotation : file.at("annotations")) used.insert(annotation.at("category_id").get<int64_t>());
  const auto label_named = [&](int64_t id) { return std::ranges::find(class_names, names[id]) - class_names.begin(); };
  const bool by_name = std::ranges::all_of(used, [&](int64_t id) { return label_named(id) < class_names.size(); });
  const bool from_zero = names.contains(0);
  std::map<int64_t, int32_t> labels;
  for (const auto& entry : names) {
    const auto position = static_cast<int64_t>(labels.size());
    labels[entry.first] = static_cast<int32_t>(by_name ? label_named(entry.first) : from_zero ? entry.first : position);
  }
  return labels;
}

/// Beside the pictures, as Roboflow exports them, or in a folder of annotations, as COCO itself has them.
std::vector<fs::path> nearby_coco_files(const fs::path& image) {
  std::vector<fs::path> files;
  fs::path folder = fs::absolute(image).lexically_normal().parent_path();
  const std::string set = folder.filename().string();
  for (int level = 0; level < 3; ++level, folder = folder.parent_path()) {
    for (const std::string& name :
         {"annotations/instances_" + set + ".json", "annotations/" + set + ".json", std::string("annotations.json"),
          std::string("_annotations.coco.json"), std::string("labels.json"), std::string("instances.json"),
          std::string("annotations/instances.json"), std::string("annotations/instances_default.json")}) {
      if (is_plain_file(folder / name)) files.push_back(folder / name);
    }
  }
  return files;
}

}  // namespace

std::optional<Labels> Labels::open(const fs::path& path, const std::vector<fs::path>& images,
                                   const std::vector<std::string>& class_names) {
  Labels labels;
  if (!path.empty()) {
    std::error_code error;
    const bool is_folder = fs::is_directory(path, error);
    is_folder ? void(labels.folder_ = path) : labels.read_coco(path, class_names);
    if (labels.covers_any(images, is_folder ? "YOLO" : "COCO")) return labels;
    fail(
        "{} has labels for none of the images. YOLO files are named like their images, with .txt; a COCO file lists "
        "them by file_name.",
        path.string());
  }
  if (images.empty()) return std::nullopt;
  if (labels.covers_any(images, "YOLO")) return labels;
  for (const fs::path& file : nearby_coco_files(images.front())) {
    labels.read_coco(file, class_names);
    if (labels.covers_any(images, "COCO")) return labels;
  }
  return std::nullopt;
}

bool Labels::covers_any(const std::vector<fs::path>& images, const std::string& format) {
  const auto covered = std::ranges::count_if(images, [&](const fs::path& image) {
    return format == "COCO" ? coco_truth(image) != nullptr : !yolo_file(image).empty();
  });
  description_ = fmt::format("{} labels for {} of {} images", format, covered, images.size());
  return covered > 0;
}

void Labels::read_coco(const fs::path& path, const std::vector<std::string>& class_names) {
  using Json = nlohmann::json;
  const auto without_masks = [](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    return event != Json::parse_event_t::key || parsed != "segmentation";
  };
  coco_.clear();
  try {
    const Json file = Json::parse(read_file(path), without_masks);
    const std::map<int64_t, int32_t> labels = labels_by_category(file, class_names);
    std::map<std::string, Truth> by_id;
    for (const Json& annotation : file.at("annotations")) {
      const auto [x, y, width, height] = annotation.at("bbox").get<std::array<float, 4>>();
      const auto label = labels.find(annotation.at("category_id"));
      if (label == labels.end()) fail("{} uses a category that it does not list.", path.string());
      const Json crowd = annotation.value("iscrowd", Json(0));
      by_id[annotation.at("image_id").dump()].push_back(
          {{x, y, x + width, y + height, 1, label->second}, crowd.is_boolean() ? crowd.get<bool>() : crowd == 1});
    }
    for (const Json& image : file.at("images")) {
      std::string name = image.at("file_name");
      std::ranges::replace(name, '\\', '/');
      const Truth& truth = by_id[image.at("id").dump()];
      coco_[fs::path(name).lexically_normal().string()] = truth;
      coco_.emplace(fs::path(name).filename().string(), truth);
    }
  } catch (const Json::exception& error) {
    fail("{} is not a COCO file with images, annotations and categories: {}", path.string(), error.what());
  }
}

const Truth* Labels::coco_truth(const fs::path& image) const {
  for (const fs::path& ending : path_endings(image)) {
    if (const auto found = coco_.find(ending.string()); found != coco_.end()) return &found->second;
  }
  return nullptr;
}

fs::path Labels::yolo_file(const fs::path& image) const {
  fs::path beside = fs::absolute(image).lexically_normal().replace_extension(".txt");
  if (!folder_.empty()) {
    for (const fs::path& ending : path_endings(beside)) {
      if (is_plain_file(folder_ / ending)) return folder_ / ending;
    }
    return {};
  }
  std::string mirrored = beside.string();
  if (const size_t at = mirrored.rfind("/images/"); at != std::string::npos) mirrored.replace(at, 8, "/labels/");
  if (is_plain_file(mirrored)) return mirrored;
  return is_plain_file(beside) ? beside : fs::path();
}

Truth Labels::truth(const fs::path& image, int width, int height) const {
  if (!coco_.empty()) {
    const Truth* found = coco_truth(image);
    return found ? *found : Truth();
  }
  const fs::path path = yolo_file(image);
  const std::string text = path.empty() ? "" : read_file(path);
  Truth truth;
  for (const std::string_view line : vision::pieces(text, "\r\n")) {
    if (line.starts_with('#')) continue;
    const std::optional<vision::Detection> box = parse_yolo_line(line, width, height);
    if (!box) {
      fail(
          "{} has the line {:?}. A YOLO label is a class number, then a box's centre x, centre y, width and height "
          "from 0 to 1.",
          path.string(), line.substr(0, 80));
    }
    truth.push_back({*box});
  }
  return truth;
}

}  // namespace pn::accuracy
