#include "tune/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace pn::tune {
namespace {

constexpr double kChartWidth = 520, kChartHeight = 330;
constexpr double kPlotLeft = 66, kPlotRight = 504, kPlotTop = 12, kPlotBottom = 282;

/// Round ticks that span the values.
class Axis {
 public:
  Axis(double least, double most, double least_step) {
    if (most - least <= 1e-9 * std::abs(most)) {
      const double pad = most == 0 ? 1 : 0.05 * std::abs(most);
      least = std::max(least - pad, 0.0);
      most += pad;
    }
    const double rough = (most - least) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = std::max(least_step, power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1));
    first_ = std::floor(least / step_);
    steps_ = static_cast<int>(std::ceil(most / step_) - first_);
  }

  [[nodiscard]] int steps() const { return steps_; }
  [[nodiscard]] double tick(int number) const { return (first_ + number) * step_; }
  [[nodiscard]] double share(double value) const { return std::clamp((value / step_ - first_) / steps_, 0.0, 1.0); }

 private:
  double step_ = 1;
  double first_ = 0;
  int steps_ = 1;
};

}  // namespace

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += static_cast<unsigned char>(letter) < ' ' && letter != '\n' ? ' ' : letter;
    }
  }
  return escaped;
}

std::string Chart::svg() const {
  const auto [left, right] = std::ranges::minmax_element(marks, {}, &Mark::x);
  const auto [low, high] = std::ranges::minmax_element(marks, {}, &Mark::y);
  const Axis across(left->x, right->x, whole_x ? 1 : 0);
  const Axis up(low->y, y_ceiling > low->y ? std::min(high->y, y_ceiling) : high->y, 0);
  const auto x_of = [&](double x) { return std::lerp(kPlotLeft, kPlotRight, across.share(x)); };
  const auto y_of = [&](double y) { return std::lerp(kPlotBottom, kPlotTop, up.share(y)); };

  std::string text = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} against {}">)", kChartWidth,
                                 kChartHeight, html_escaped(y_label), html_escaped(x_label));
  for (int tick = 0; tick <= up.steps(); ++tick) {
    text += fmt::format(
        R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:.5g}</text>)",
        kPlotLeft, kPlotRight, y_of(up.tick(tick)), kPlotLeft - 8, up.tick(tick));
  }
  for (int tick = 0; tick <= across.steps(); ++tick) {
    text += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:.6g}</text>)", x_of(across.tick(tick)),
                        kPlotBottom + 20, across.tick(tick));
  }
  text += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", (kPlotLeft + kPlotRight) / 2,
                      kChartHeight - 6, html_escaped(x_label));
  text += fmt::format(R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                      (kPlotTop + kPlotBottom) / 2, html_escaped(y_label));
  for (const ChartLine& line : lines) {
    text += fmt::format(R"(<polyline class="{}" points=")", line.style);
    for (const auto& [x, y] : line.points) text += fmt::format("{:.1f},{:.1f} ", x_of(x), y_of(y));
    text += "\"/>";
  }
  for (const Mark& mark : marks) {
    const double radius = mark.style == "winner" || mark.style == "default" ? 6 : marks.size() > 300 ? 2 : 3.5;
    text += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}</title></circle>)", mark.style,
                        x_of(mark.x), y_of(mark.y), radius, html_escaped(mark.note));
  }
  return text + "</svg>\n";
}

}  // namespace pn::tune
