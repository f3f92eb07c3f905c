#include "accuracy/yolo_labels.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace pn::accuracy {
namespace {

std::optional<YoloRow> parse_yolo_row(std::string line) {
  // Where blanks or semicolons alone part the numbers, a comma within one is a decimal mark.
  if (line.find('.') == std::string::npos && vision::pieces(line, " \t;").size() >= 5 &&
      line.find(", ") == std::string::npos) {
    std::ranges::replace(line, ',', '.');
  }
  std::vector<double> numbers;
  for (const std::string_view word : vision::pieces(line, " \t,;\"")) {
    const std::optional<double> number = vision::to_number(word);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  if (numbers.size() < 5 || numbers[0] < 0 || numbers[0] > 1e6 || numbers[0] != std::floor(numbers[0]))
    return std::nullopt;
  const YoloRow row{static_cast<int32_t>(numbers[0]), {numbers.begin() + 1, numbers.end()}};
  const auto is_share = [](double value) { return value >= -0.5 && value <= 1.5; };
  if (!std::all_of(row.values.begin(), row.values.begin() + 4, is_share)) return std::nullopt;
  if (!row.could_be_polygon() && (row.values[2] < 0 || row.values[3] < 0)) return std::nullopt;
  return row;
}

}  // namespace

bool YoloRow::could_be_polygon() const {
  if (values.size() < 6 || values.size() % 2 == 1 || std::ranges::max(values) > 1.5) return false;
  bool has_visibilities = values.size() % 3 == 1;
  for (size_t i = 6; i < values.size(); i += 3) has_visibilities &= values[i] == std::floor(values[i]);
  return !has_visibilities;
}

vision::Detection YoloRow::box(bool has_key_points, double width, double height) const {
  const std::vector<double>& v = values;
  std::array<double, 4> edges{v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2};
  if (!has_key_points && could_be_polygon()) {
    edges = {v[0], v[1], v[0], v[1]};
    for (size_t i = 2; i < v.size(); i += 2) {
      edges = {std::min(edges[0], v[i]), std::min(edges[1], v[i + 1]), std::max(edges[2], v[i]),
               std::max(edges[3], v[i + 1])};
    }
  }
  return {static_cast<float>(edges[0] * width),
          static_cast<float>(edges[1] * height),
          static_cast<float>(edges[2] * width),
          static_cast<float>(edges[3] * height),
          1,
          label};
}

std::vector<YoloRow> read_yolo_rows(const fs::path& path) {
  const std::string text = vision::read_text(path);
  std::vector<YoloRow> rows;
  for (const std::string_view whole : vision::pieces(text, "\r\n")) {
    const std::string_view line = whole.substr(0, whole.find('#'));
    if (line.find_first_not_of(" \t,;") == std::string_view::npos) continue;
    std::optional<YoloRow> row = parse_yolo_row(std::string(line));
    if (!row) {
      fail(
          "{} has the line {:?}. A YOLO label is a class number, then a box's centre x, centre y, width and height "
          "from 0 to 1.",
          path.string(), line.substr(0, 80));
    }
    rows.push_back(*std::move(row));
  }
  return rows;
}

}  // namespace pn::accuracy
