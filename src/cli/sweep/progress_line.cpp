#include "cli/sweep/progress_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "base/log.h"

namespace pn::cli {
namespace {

constexpr double kPlainLineSeconds = 5;

bool is_capable_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDOUT_FILENO) && !(kind && std::string_view(kind) == "dumb");
}

std::string duration_text(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", std::ceil(seconds));
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  return seconds < 3e7 ? fmt::format("{:.0f} h", seconds / 3600) : "over a year";
}

std::string progress_text(const tune::Progress& progress) {
  if (progress.trials == 0)
    return fmt::format("Tuning: on the first trial, {} so far", duration_text(progress.seconds));
  std::string text =
      fmt::format("Tuning, {}: {} trial{}", progress.stage, progress.trials, progress.trials == 1 ? "" : "s");
  if (progress.rejected > 0) text += fmt::format(" ({} rejected)", progress.rejected);
  if (progress.best_ms > 0) text += fmt::format(", best {:.4g} ms", progress.best_ms);
  if (progress.best_ms > 0 && progress.default_ms > 0)
    text += fmt::format(" ({:.2f}x)", progress.default_ms / progress.best_ms);
  return text + (progress.seconds_left ? fmt::format(", {} left", duration_text(*progress.seconds_left))
                                       : fmt::format(", {} so far", duration_text(progress.seconds)));
}

}  // namespace

ProgressLine::ProgressLine(bool live) : live_(live && is_capable_terminal()) {}

ProgressLine::~ProgressLine() { show({.stage = "done"}); }

void ProgressLine::show(const tune::Progress& progress) {
  const bool done = progress.stage == "done";
  if (live_) {
    winsize window{};
    const size_t columns = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
    // The cursor goes back to the start, so that a log line, which is longer, overwrites this one.
    std::fputs(("\r\033[K" + (done ? "" : progress_text(progress).substr(0, columns - 1)) + "\r").c_str(), stdout);
    std::fflush(stdout);
    live_ = !done;
  } else if (!done && ((progress.trials > 0 && progress.stage != last_stage_) ||
                       progress.seconds >= last_logged_ + kPlainLineSeconds)) {
    log::info("{}", progress_text(progress));
    last_logged_ = progress.seconds;
    last_stage_ = progress.stage;
  }
}

}  // namespace pn::cli
