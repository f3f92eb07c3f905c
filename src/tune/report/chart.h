// Scatter charts as inline SVG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pn::tune {

/// `text`, safe inside an element or a quoted attribute.
std::string html_escaped(std::string_view text);

struct Mark {
  double x = 0, y = 0;
  std::string_view style;  // A class in report.css.
  std::string note;        // Shown on hover.
};

struct ChartLine {
  std::string_view style;
  std::vector<std::pair<double, double>> points;
};

struct Chart {
  std::string x_label, y_label;
  bool whole_x = false;
  double y_ceiling = 0;  // Marks above it are drawn at it. 0: none.
  std::vector<Mark> marks;
  std::vector<ChartLine> lines;

  /// There must be a mark, and every coordinate must be finite.
  [[nodiscard]] std::string svg() const;
};

}  // namespace pn::tune
