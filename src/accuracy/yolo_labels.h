// YOLO's label files. A row is a class and a box's centre and size, which key points may follow, or a class and a
// polygon.
#pragma once

#include "vision/head.h"

namespace pn::accuracy {

struct YoloRow {
  int32_t label = 0;
  std::vector<double> values;  // As shares of the picture's width and height.

  /// Key points with no visibility look just the same.
  [[nodiscard]] bool could_be_polygon() const;
  [[nodiscard]] vision::Detection box(bool has_key_points, double width, double height) const;
};

/// Errors name the file and the line.
std::vector<YoloRow> read_yolo_rows(const fs::path& path);

}  // namespace pn::accuracy
