#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tune/sweep.h"

namespace pn::tune {
namespace {

constexpr size_t kLongestRouteShown = 300;

/// Model-wide settings in full. Overrides of sites run to thousands of characters, and are counted.
std::string abridged(const CompactRoute& route) {
  const std::string& whole = route.text();
  if (whole.size() <= kLongestRouteShown || whole.find('@') == std::string::npos) return whole;
  const Route settings = route.expanded();
  std::string text;
  int sites = 0;
  for (const auto& [option, value] : settings.settings()) {
    if (option.find('@') == std::string::npos) {
      text += fmt::format("{}={} ", option, value);
    } else {
      ++sites;
    }
  }
  return fmt::format("{}{}{} per-layer choices", text, text.empty() ? "" : "and ", sites);
}

std::vector<std::string> closest_miss_lines(const SweepResult& result) {
  const auto distance = [](const Trial& trial) {
    const Measurement& miss = trial.result;
    return std::pair(miss.status == Status::Crashed, std::isnan(miss.strain) ? INFINITY : miss.strain);
  };
  const Trial& closest = *std::ranges::min_element(result.trials, {}, distance);
  std::vector<std::string> lines = {"No route passed, so no engine was saved.",
                                    fmt::format("Closest miss: trial {}, '{}'", closest.index, abridged(closest.route)),
                                    "  " + closest.result.message};
  for (const auto& [name, loss] : closest.result.losses)
    lines.push_back(fmt::format("  Loss of {}: {:.6g}", name, loss));
  return lines;
}

std::string gain_line(const SweepResult& result) {
  if (!result.baseline || !result.baseline->result.passed()) return "none to state, as the default route did not pass";
  if (result.cancelled) return "not confirmed, as the sweep was interrupted";
  if (!result.gain) return "no significant gain; the default route is kept";
  const Gain& gain = *result.gain;
  const std::string interval = fmt::format("95% confidence interval {:.1f}% to {:.1f}%, {} interleaved rounds",
                                           100 * gain.low, 100 * gain.high, gain.rounds);
  if (gain.significant) {
    return fmt::format("{:.1f}% less time, {:.2f}x as fast ({})", 100 * gain.estimate, 1 / (1 - gain.estimate),
                       interval);
  }
  return fmt::format("no significant gain; the default route is kept (the best finalist saves {:.1f}%, {})",
                     100 * gain.estimate, interval);
}

}  // namespace

std::vector<std::string> summary_lines(const SweepResult& result) {
  if (!result.winner) {
    if (result.cancelled || result.trials.empty()) return {"The sweep was interrupted before any engine was saved."};
    return closest_miss_lines(result);
  }
  std::string default_line = "not tried";
  if (result.baseline) {
    const Measurement& baseline = result.baseline->result;
    default_line = baseline.passed() ? fmt::format("{:.4g} ms", result.default_ms) : "failed: " + baseline.message;
  }
  const std::string objective =
      result.objective == Objective::Latency ? "" : fmt::format(" ({})", name_of(result.objective));
  const std::string& accuracy = result.winner->result.accuracy;
  return {"Default route: " + default_line, fmt::format("Winner:        {:.4g} ms{}", result.winner_ms, objective),
          "Gain:          " + gain_line(result),
          "Route:         " + (result.changes.settings().empty() ? "the default" : abridged(result.changes)),
          "Accuracy kept: " + (accuracy.empty() ? "passed" : accuracy)};
}

}  // namespace pn::tune
