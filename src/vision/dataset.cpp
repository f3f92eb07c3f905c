#include "vision/dataset.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "vision/text.h"
#include "vision/yaml.h"

namespace pn::vision {
namespace {

using Json = nlohmann::json;
using NumberedNames = std::map<int64_t, std::string>;

constexpr double kMostClasses = 100'000;

Json parse_document(const fs::path& path, std::string text) try {
  if (Json json = Json::parse(text, nullptr, false, true); !json.is_discarded()) return json;
  if (lower_case(path.extension().string()) == ".json") return Json::parse(text);  // For its message.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return parse_yaml(text);
} catch (const std::exception& error) {
  fail("Cannot read {}: {}.", path.string(), error.what());
}

Json read_document(const fs::path& path) { return parse_document(path, read_text(path)); }

/// Null if it is absent. Keys match in any letter case.
Json entry_of(const Json& document, std::string_view key) {
  if (!document.is_object()) return nullptr;
  for (const auto& entry : document.items()) {
    if (lower_case(entry.key()) == key) return entry.value();
  }
  return nullptr;
}

std::string scalar_text(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::optional<int64_t> class_number(std::string_view text) {
  const double number = to_number(text).value_or(-1);
  if (number < 0 || number > kMostClasses || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

/// A list, a table from numbers to names or back, or COCO's categories. Empty if it is none of these.
NumberedNames names_in_table(const Json& table) {
  NumberedNames names;
  if (!table.is_structured()) return names;
  for (const auto& entry : table.items()) {
    const bool is_category = entry.value().is_object();
    const Json name = is_category ? entry_of(entry.value(), "name") : entry.value();
    if (name.is_null() || name.is_structured()) return {};
    const Json id = entry_of(entry.value(), "id");
    std::pair<std::string, std::string> pair{id.is_null() ? entry.key() : scalar_text(id), scalar_text(name)};
    if (!class_number(pair.first)) std::swap(pair.first, pair.second);
    const std::optional<int64_t> number = class_number(pair.first);
    if (!number || !names.emplace(*number, pair.second).second) return {};
  }
  return names;
}

NumberedNames names_in_document(const fs::path& path, const Json& document) {
  Json table = document;
  for (const char* key : {"categories", "classes", "id2label", "names"}) {
    if (Json found = entry_of(document, key); found.is_structured()) table = std::move(found);
  }
  NumberedNames names = names_in_table(table);
  if (names.empty())
    fail("{} holds no class names. It needs a list of them, or a table by number, alone or under 'names'.",
         path.string());
  if (const auto stated = class_number(scalar_text(entry_of(document, "nc"))); stated && *stated != std::ssize(names)) {
    fail("{} has nc: {}, but {} names. Make them agree.", path.string(), *stated, names.size());
  }
  return names;
}

std::string unquoted(std::string_view name) {
  const bool quoted = name.size() > 2 && name.front() == name.back() && (name.front() == '"' || name.front() == '\'');
  return std::string(quoted ? name.substr(1, name.size() - 2) : name);
}

/// Lines such as "0: cat". Empty unless all are, and count up from 0: "30 km/h" is a name.
NumberedNames names_in_numbered_lines(const std::vector<std::string_view>& lines) {
  constexpr std::string_view kSeparators = " \t:,;";
  NumberedNames names;
  for (const std::string_view line : lines) {
    const size_t end = line.find_first_of(kSeparators);
    const size_t start = line.find_first_not_of(kSeparators, end);
    const std::optional<int64_t> number = class_number(line.substr(0, end));
    if (!number || start == std::string_view::npos || (names.empty() ? *number != 0 : *number <= names.rbegin()->first))
      return {};
    names[*number] = unquoted(line.substr(start));
  }
  return names;
}

NumberedNames names_in_lines(std::vector<std::string_view> lines) {
  std::erase_if(lines, [](std::string_view line) { return line.starts_with("# "); });
  if (lines.size() == 1) lines = pieces(lines[0], ",;\t");
  if (NumberedNames numbered = names_in_numbered_lines(lines); !numbered.empty()) return numbered;
  NumberedNames names;
  for (const std::string_view line : lines) {
    // Spreadsheets end rows with separators, and write empty rows as those alone.
    const size_t last = line.find_last_not_of(",;");
    if (last != std::string_view::npos || line.size() == 1)
      names.emplace(std::ssize(names), unquoted(line.substr(0, std::max<size_t>(last + 1, 1))));
  }
  return names;
}

/// Ultralytics takes `path` from its own folder of data sets, and Roboflow writes "../valid/images" for "valid/images".
fs::path locate_split(const fs::path& dataset, const fs::path& root, const fs::path& split) {
  const fs::path home = dataset.parent_path();
  const fs::path inside = split.string().starts_with("../") ? split.string().substr(3) : split.string();
  for (const fs::path& place : {home / root / split, home / split, home / inside, home / ".." / root / split,
                                root / split, "datasets" / root / split}) {
    if (std::error_code error; fs::exists(place, error)) return place.lexically_normal();
  }
  fail("{} puts its pictures in '{}', which does not exist. Correct its 'path'.", dataset.string(),
       (root / split).string());
}

}  // namespace

bool is_dataset_file(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  std::error_code error;
  return (extension == ".yaml" || extension == ".yml") && fs::is_regular_file(path, error);
}

std::vector<fs::path> dataset_places(const fs::path& dataset) {
  const Json document = read_document(dataset);
  const Json root = entry_of(document, "path");
  for (const char* key : {"val", "validation", "valid", "test", "train"}) {
    std::vector<fs::path> places;
    for (const Json& split : entry_of(document, key)) {
      places.push_back(
          locate_split(dataset, typed_path(root.is_null() ? "" : scalar_text(root)), typed_path(scalar_text(split))));
    }
    if (!places.empty()) return places;
  }
  fail("{} names no pictures. It needs 'val' or 'train', as in Ultralytics' data.yaml.", dataset.string());
}

int64_t dataset_key_point_values(const fs::path& dataset) {
  return key_point_values(entry_of(read_document(dataset), "kpt_shape").dump());
}

int64_t key_point_values(std::string_view shape) {
  const std::vector<std::string_view> extents = pieces(shape, "[](),\"");
  return extents.size() == 2 ? class_number(extents[0]).value_or(0) * class_number(extents[1]).value_or(0) : 0;
}

std::vector<std::string> read_class_names(const fs::path& path) {
  const std::string text = read_text(path);
  const std::vector<std::string_view> lines = pieces(text, "\r\n");
  if (lines.empty()) fail("There are no class names in {}.", path.string());
  const bool is_document =
      is_dataset_file(path) || lower_case(path.extension().string()) == ".json" ||
      std::ranges::any_of(lines, [](std::string_view line) { return line.starts_with("names:"); }) ||
      (lines.front().find_first_of("[{") == 0 &&
       (lines.front().size() == 1 || lines.front().find(',') != std::string_view::npos));
  const NumberedNames numbered =
      is_document ? names_in_document(path, parse_document(path, text)) : names_in_lines(lines);
  std::vector<std::string> names;
  for (const auto& [number, name] : numbered) {
    while (std::ssize(names) < number) names.push_back(std::to_string(names.size()));
    const std::vector<std::string_view> name_lines = pieces(name, "\r\n");
    names.emplace_back(name_lines.empty() ? std::to_string(number) : std::string(name_lines.front()));
  }
  return names;
}

}  // namespace pn::vision
