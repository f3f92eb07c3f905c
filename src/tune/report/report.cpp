#include "tune/report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tune/embedded.h"
#include "tune/plan.h"
#include "tune/report/chart.h"
#include "tune/report/knob_effects.h"

namespace pn::tune {
namespace {

constexpr size_t kRowsInView = 15;
constexpr size_t kMostRows = 1000;
constexpr size_t kMostMarks = 5000;
constexpr double kStrainShown = 3;

/// `heads` and `rows` are markup. A long table folds its tail away.
std::string html_table(std::string_view heads, const std::vector<std::string>& rows) {
  const auto part = [&](size_t first, size_t end) {
    std::string text = fmt::format("<table><tr>{}</tr>\n", heads);
    for (size_t i = first; i < std::min(end, rows.size()); ++i) text += fmt::format("<tr>{}</tr>\n", rows[i]);
    return text + "</table>\n";
  };
  if (rows.size() <= kRowsInView + 3) return part(0, rows.size());
  const std::string cut =
      rows.size() > kMostRows ? fmt::format("<p>The first {} of {} are shown.</p>", kMostRows, rows.size()) : "";
  return fmt::format("{}<details><summary>{} more</summary>{}{}</details>\n", part(0, kRowsInView),
                     rows.size() - kRowsInView, part(kRowsInView, kMostRows), cut);
}

std::string bar_cell(std::string_view style, double share) {
  return fmt::format(R"(<td class="bar {}"><i style="width:{:.1f}%"></i></td>)", style,
                     100 * std::clamp(share, 0.0, 1.0));
}

std::string shortened(const std::string& text, size_t length) {
  if (text.size() <= length) return text;
  while (length > 0 && (text[length] & 0xC0) == 0x80) --length;  // Not inside a UTF-8 character.
  return text.substr(0, length) + "…";
}

class Page {
 public:
  Page(const SweepResult& result, const Expression& expression, const SweepOptions& options)
      : result_(result), expression_(expression), options_(options) {}

  [[nodiscard]] std::string html() const {
    const std::string model = std::filesystem::path(options_.provenance.model).filename();
    const std::string title = html_escaped(model.empty() ? "Tuning report" : "Tuning " + model);
    return fmt::format(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        "<title>{0}</title>\n<style>\n{1}</style></head>\n<body><h1>{0}</h1>\n{2}{3}{4}{5}{6}</body></html>\n",
        title, report_style(), overview(), charts(), effects(), rejections(), layers());
  }

 private:
  [[nodiscard]] std::string overview() const {
    const auto hardware = result_.identity.find("hardware");
    std::string text = fmt::format("<p>{}{} search for {}, {:.0f} s</p>\n<div class=\"figures\">",
                                   hardware == result_.identity.end() ? "" : html_escaped(hardware->second) + " · ",
                                   name_of(options_.search), name_of(options_.objective), result_.seconds);
    const auto figure = [&](const char* label, const std::string& value) {
      text += fmt::format("<div>{}<b>{}</b></div>", label, value);
    };
    const bool default_passed = result_.baseline && result_.baseline->result.passed();
    figure("Default route",
           default_passed && result_.default_ms > 0 ? fmt::format("{:.4g} ms", result_.default_ms) : "–");
    figure("Winner", result_.winner ? fmt::format("{:.4g} ms", result_.winner_ms) : "none");
    const bool gained = result_.gain && result_.gain->significant;
    figure("Speed-up", gained ? fmt::format("{:.2f}×", result_.default_ms / result_.winner_ms) : "–");
    const auto passed = std::ranges::count_if(result_.trials, [](const Trial& trial) { return trial.result.passed(); });
    figure("Trials passed", fmt::format("{} of {}", passed, result_.trials.size()));
    text += fmt::format("</div>\n<pre>{}</pre>\n",
                        html_escaped(fmt::format("{}", fmt::join(summary_lines(result_), "\n"))));
    if (!result_.winner) return text;
    return text +
           fmt::format(
               "<details><summary>The winner's whole route, for --setBuildRoute</summary><pre>{}</pre></details>\n",
               html_escaped(result_.winner->route.text()));
  }

  [[nodiscard]] std::string changes_in(const Trial& trial, size_t length) const {
    if (result_.baseline && trial.index == result_.baseline->index) return "the default route";
    const std::string changes =
        difference(trial.route.expanded(), anchor_route(expression_, result_.trials, trial)).text();
    return shortened(changes, length) + (trial.anchor < 0 ? "" : fmt::format(" (on trial {})", trial.anchor));
  }

  [[nodiscard]] std::string_view style_of(const Trial& trial) const {
    if (result_.winner && trial.index == result_.winner->index) return "winner";
    if (!trial.result.passed()) return "rejected";
    return result_.baseline && trial.index == result_.baseline->index ? "default" : "passed";
  }

  [[nodiscard]] std::string charts() const {
    std::vector<const Trial*> timed;
    for (const Trial& trial : result_.trials) {
      if (trial.result.ms > 0) timed.push_back(&trial);
    }
    if (timed.empty()) return "";
    std::ranges::sort(timed, {}, &Trial::index);
    const double default_ms = result_.baseline ? result_.baseline->result.ms : 0;
    const bool has_limits =
        std::ranges::any_of(timed, [](const Trial* trial) { return !trial->result.fingerprint.empty(); });
    Chart history{.x_label = "Trial", .y_label = "Time (ms)", .whole_x = true, .y_ceiling = 1.5 * default_ms};
    Chart losses{.x_label = has_limits ? "Worst loss over its limit" : "Worst loss",
                 .y_label = "Time (ms)",
                 .y_ceiling = 1.5 * default_ms};
    ChartLine best{"winner"};
    for (size_t i = 0; i < timed.size(); ++i) {
      const Trial& trial = *timed[i];
      const auto x = static_cast<double>(trial.index);
      const double ms = trial.result.ms;
      if (trial.result.passed() && (best.points.empty() || ms < best.points.back().second)) {
        if (!best.points.empty()) best.points.emplace_back(x, best.points.back().second);
        best.points.emplace_back(x, ms);
      }
      const std::string_view style = style_of(trial);
      if (i % (1 + timed.size() / kMostMarks) != 0 && style != "winner" && style != "default") continue;
      const std::string note = fmt::format("Trial {}: {:.4g} ms\n{}", trial.index, ms, changes_in(trial, 160));
      history.marks.push_back({x, ms, style, note});
      const double strain = has_limits && !(trial.result.strain < kStrainShown) ? kStrainShown : trial.result.strain;
      if (std::isfinite(strain)) losses.marks.push_back({strain, ms, style, note});
    }
    const auto last = static_cast<double>(timed.back()->index);
    if (!best.points.empty()) best.points.emplace_back(last, best.points.back().second);
    history.lines = {best};
    if (default_ms > 0) history.lines.push_back({"default", {{0, default_ms}, {last, default_ms}}});
    const auto is_ordinary = [](const Mark& mark) { return mark.style != "winner" && mark.style != "default"; };
    std::stable_partition(history.marks.begin(), history.marks.end(), is_ordinary);
    std::stable_partition(losses.marks.begin(), losses.marks.end(), is_ordinary);
    return fmt::format(
        "<div class=\"pair\"><section><h2>Time against trial</h2>{}</section>\n<section><h2>Speed against "
        "loss</h2>{}</section></div>\n"
        "<p class=\"legend\"><span class=\"passed\">● passed</span> <span class=\"rejected\">● rejected</span> "
        "<span class=\"default\">● default</span> <span class=\"winner\">● winner, and best so far</span></p>\n"
        "<p>These are the search's times; the figures above were measured again. Far outliers sit on a chart's "
        "edge.</p>\n",
        history.svg(), losses.marks.empty() ? "<p>No finite loss was measured.</p>" : losses.svg());
  }

  [[nodiscard]] std::string effects() const {
    const std::vector<KnobEffect> found = knob_effects(expression_, result_.trials);
    double largest = 1e-9;
    for (const KnobEffect& effect : found) largest = std::max(largest, std::abs(std::log(effect.ratio)));
    std::vector<std::string> rows;
    rows.reserve(found.size());
    std::string inert;
    for (const auto& [settings, ratio, evidence] : found) {
      if (std::abs(ratio - 1) < 1e-12) {
        inert += settings + " ";
        continue;
      }
      rows.push_back(fmt::format(R"(<td><code>{}</code></td><td class="number">{:+.1f}%</td>{}<td>{}</td>)",
                                 html_escaped(settings), 100 * (ratio - 1),
                                 bar_cell(ratio < 1 ? "winner" : "rejected", std::abs(std::log(ratio)) / largest),
                                 evidence));
    }
    return "<h2>Each knob's effect</h2>\n" +
           (rows.empty()
                ? "<p>No knob showed an effect.</p>\n"
                : html_table(R"(<th>Setting</th><th class="number">Time</th><th></th><th>Evidence</th>)", rows)) +
           (inert.empty()
                ? ""
                : fmt::format("<details><summary>Settings that changed nothing</summary><pre>{}</pre></details>\n",
                              html_escaped(inert)));
  }

  [[nodiscard]] std::string rejections() const {
    std::vector<std::string> rows;
    for (const Trial& trial : result_.trials) {
      if (trial.result.passed()) continue;
      std::string reason = (trial.result.status == Status::Crashed ? "Crashed: " : "") + trial.result.message;
      if (trial.result.fingerprint.empty()) {  // An outside builder's message says nothing of its losses.
        for (const auto& [name, loss] : trial.result.losses) reason += fmt::format("; loss of {}: {:.4g}", name, loss);
      }
      rows.push_back(fmt::format(R"(<td class="number">{}</td><td style="width:48%"><code>{}</code></td><td>{}</td>)",
                                 trial.index, html_escaped(changes_in(trial, 200)),
                                 html_escaped(shortened(reason, 400))));
    }
    return "<h2>Rejected routes</h2>\n" +
           (rows.empty() ? "<p>None.</p>\n"
                         : html_table(R"(<th class="number">Trial</th><th>What it changed</th><th>Reason</th>)", rows));
  }

  [[nodiscard]] std::string layers() const {
    if (result_.default_layers.empty() && result_.winner_layers.empty()) return "";
    double longest = 1e-9;
    for (const auto* profile : {&result_.default_layers, &result_.winner_layers}) {
      for (const LayerTime& layer : *profile) longest = std::max(longest, layer.ms);
    }
    const auto column = [&](const char* title, std::string_view style, std::vector<LayerTime> profile) {
      std::ranges::stable_sort(profile, std::greater(), &LayerTime::ms);
      std::vector<std::string> rows;
      rows.reserve(profile.size());
      double total = 0;
      for (const auto& [name, tactic, ms] : profile) {
        total += ms;
        rows.push_back(fmt::format(
            R"(<td><code>{}</code><br><small class="default">{}</small></td><td class="number">{:.4f}</td>{})",
            html_escaped(shortened(name, 200)), html_escaped(tactic), ms, bar_cell(style, ms / longest)));
      }
      return fmt::format("<section><h2>{}</h2><p>{} steps, {:.4g} ms when timed one by one.</p>\n{}</section>", title,
                         profile.size(), total,
                         html_table(R"(<th>Layer and tactic</th><th class="number">ms</th><th></th>)", rows));
    };
    return fmt::format("<div class=\"pair\">{}{}</div>\n", column("Layers before", "default", result_.default_layers),
                       column("Layers after", "winner", result_.winner_layers));
  }

  const SweepResult& result_;
  const Expression& expression_;
  const SweepOptions& options_;
};

}  // namespace

std::string html_report(const SweepResult& result, const Expression& expression, const SweepOptions& options) {
  return Page(result, expression, options).html();
}

}  // namespace pn::tune
