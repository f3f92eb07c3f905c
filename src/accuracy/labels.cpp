#include "accuracy/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "accuracy/yolo_labels.h"
#include "base/inputs.h"
#include "base/log.h"
#include "vision/dataset.h"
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

/// 0 where neither the output's shape nor any names tell.
int64_t class_count(const vision::Interface& model) {
  const std::optional<vision::Head> head = vision::head_of(model);
  return head && head->classes > 0 ? head->classes : std::ssize(vision::class_names_of(model));
}

/// Tools write ids as 7, 7.0 or "7".
std::string id_text(const nlohmann::json& id) {
  const std::string text = id.is_string() ? id.get<std::string>() : id.dump();
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

int64_t category_id(const fs::path& path, const nlohmann::json& id) {
  const double number = vision::to_number(id_text(id)).value_or(-1);
  if (number < 0 || number > 1e9 || number != std::floor(number)) {
    fail("{} has the category id {}, which is not a whole number from 0 up.", path.string(), id.dump());
  }
  return static_cast<int64_t>(number);
}

/// Models number the categories by their order, by their ids, or by their ids less one.
std::map<int64_t, int32_t> labels_by_category(const fs::path& path, const nlohmann::json& file,
                                              const vision::Interface& model) {
  const auto plain = [](std::string name) {
    std::ranges::replace(name, '_', ' ');
    return vision::lower_case(fmt::format("{}", fmt::join(vision::pieces(name, " "), " ")));
  };
  std::vector<std::string> class_names = vision::class_names_of(model);
  std::map<int64_t, std::string> names;
  for (const auto& category : file.at("categories"))
    names[category_id(path, category.at("id"))] = category.value("name", "");
  std::set<int64_t> used;
  for (const auto& annotation : file.at("annotations")) used.insert(category_id(path, annotation.at("category_id")));
  for (const int64_t id : used) {
    if (!names.contains(id)) fail("{} uses the category {}, and does not list it.", path.string(), id);
  }
  const auto label_named = [&](int64_t id) {
    auto found = std::ranges::find(class_names, names[id]);
    if (found == class_names.end()) found = std::ranges::find(class_names, plain(names[id]), plain);
    return found - class_names.begin();
  };
  std::map<int64_t, int32_t> labels;
  if (std::ranges::all_of(used, [&](int64_t id) { return label_named(id) < class_names.size(); })) {
    for (const int64_t id : used) labels[id] = static_cast<int32_t>(label_named(id));
    return labels;
  }
  const int64_t classes = class_count(model);
  const int64_t last = names.rbegin()->first;
  const bool less_one = classes == last && !names.contains(0);
  const bool by_id = classes > last || (names.contains(0) && classes != std::ssize(names));
  for (const auto& entry : names) {
    const int64_t position = std::ssize(labels);
    labels[entry.first] = static_cast<int32_t>(less_one ? entry.first - 1 : by_id ? entry.first : position);
  }
  if (last + 1 != std::ssize(names) || !class_names.empty()) {
    log::warning(
        "The model's class names do not cover the categories of {0}, so category {1} counts as class {2}, and the "
        "others "
        "likewise by {3}. If that is wrong, give the names with --classNames; --classNames={0} makes each id its "
        "class.",
        path.string(), last, labels[last], by_id || less_one ? "their ids" : "their order");
  }
  return labels;
}

/// The data.yaml of the pictures, or nothing.
fs::path nearby_dataset_file(const fs::path& image) {
  fs::path folder = fs::absolute(image).lexically_normal().parent_path();
  for (int level = 0; level < 3; ++level, folder = folder.parent_path()) {
    for (const std::string& name : {std::string("data"), std::string("dataset"), folder.filename().string()}) {
      if (is_plain_file(folder / (name + ".yaml"))) return folder / (name + ".yaml");
    }
  }
  return {};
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
                                   const vision::Interface& model) {
  Labels labels;
  const bool is_dataset = vision::is_dataset_file(path);
  if (!path.empty() && !is_dataset) {
    std::error_code error;
    const bool is_folder = fs::is_directory(path, error);
    is_folder ? void(labels.folder_ = path) : labels.read_coco(path, model);
    if (labels.covers_any(images, is_folder ? "YOLO" : "COCO")) {
      if (is_folder) labels.settle_yolo(images, model, {});
      return labels;
    }
    fail(
        "{} has labels for none of the images. YOLO files are named like their images, with .txt; a COCO file lists "
        "them by file_name.",
        path.string());
  }
  if (images.empty()) return std::nullopt;
  if (labels.covers_any(images, "YOLO")) {
    labels.settle_yolo(images, model, is_dataset ? path : fs::path());
    return labels;
  }
  for (const fs::path& file : nearby_coco_files(images.front())) {
    labels.read_coco(file, model);
    if (labels.covers_any(images, "COCO")) return labels;
  }
  return std::nullopt;
}

void Labels::settle_yolo(const std::vector<fs::path>& images, const vision::Interface& model, const fs::path& dataset) {
  const int64_t classes = class_count(model);
  fs::path ambiguous;
  bool beyond_classes = false;
  for (const fs::path& image : images) {
    const fs::path path = yolo_file(image);
    for (const YoloRow& row : path.empty() ? std::vector<YoloRow>() : read_yolo_rows(path)) {
      if (row.could_be_polygon()) ambiguous = path;
      if (classes > 0 && row.label >= classes && !std::exchange(beyond_classes, true)) {
        log::warning("{} has the class {}, but the model's classes are 0 to {}. Such boxes count as missed.",
                     path.string(), row.label, classes - 1);
      }
    }
  }
  const std::string_view task = model.find("task");
  has_key_points_ = task == "pose" || !model.find("kpt_shape").empty();
  if (ambiguous.empty() || has_key_points_ || task == "segment") return;
  if (const fs::path described = dataset.empty() ? nearby_dataset_file(images.front()) : dataset; !described.empty()) {
    has_key_points_ = vision::dataset_key_point_values(described) > 0;
  } else {
    log::warning(
        "The long rows of {} and its like are read as polygons. If they are boxes with key points, give a "
        "data.yaml that has kpt_shape with --labels.",
        ambiguous.string());
  }
}

bool Labels::covers_any(const std::vector<fs::path>& images, const std::string& format) {
  const auto covered = std::ranges::count_if(images, [&](const fs::path& image) {
    return format == "COCO" ? coco_truth(image) != nullptr : !yolo_file(image).empty();
  });
  description_ = fmt::format("{} labels for {} of {} images", format, covered, images.size());
  return covered > 0;
}

void Labels::read_coco(const fs::path& path, const vision::Interface& model) {
  using Json = nlohmann::json;
  const auto without_masks = [](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    return event != Json::parse_event_t::key || parsed != "segmentation";
  };
  protect_input(path);
  coco_.clear();
  try {
    const Json file = Json::parse(read_file(path), without_masks);
    const std::map<int64_t, int32_t> labels = labels_by_category(path, file, model);
    std::map<std::string, Truth> by_id;
    for (const Json& annotation : file.at("annotations")) {
      const auto [x, y, width, height] = annotation.at("bbox").get<std::array<float, 4>>();
      const int32_t label = labels.at(category_id(path, annotation.at("category_id")));
      const std::string crowd = vision::lower_case(id_text(annotation.value("iscrowd", Json(0))));
      by_id[id_text(annotation.at("image_id"))].push_back(
          {{x, y, x + width, y + height, 1, label}, crowd == "1" || crowd == "true"});
    }
    std::set<std::string> unlisted;
    for (const auto& entry : by_id) unlisted.insert(entry.first);
    for (const Json& image : file.at("images")) {
      const fs::path name = vision::typed_path(image.at("file_name").get<std::string>());
      const Truth& truth = by_id[id_text(image.at("id"))];
      unlisted.erase(id_text(image.at("id")));
      coco_[name.lexically_normal().string()] = truth;
      coco_.emplace(name.filename().string(), truth);
    }
    if (!unlisted.empty()) {
      log::warning("{} has boxes for {} image ids that it does not list, such as {}. They are skipped.", path.string(),
                   unlisted.size(), *unlisted.begin());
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
  Truth truth;
  if (path.empty()) return truth;
  for (const YoloRow& row : read_yolo_rows(path)) truth.push_back({row.box(has_key_points_, width, height)});
  return truth;
}

}  // namespace pn::accuracy
