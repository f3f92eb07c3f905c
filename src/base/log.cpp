#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <mutex>
#include "base/fork.h"

namespace pn::log {
namespace {

std::atomic<Level> shown_level{Level::Info};
ForkSafeMutex sink_mutex;
Sink custom_sink;

template <class Stream>
spdlog::logger& terminal() {
  static spdlog::logger logger = [] {
    spdlog::logger made("pacenote", std::make_shared<Stream>());
    made.set_pattern("[%m/%d/%Y-%H:%M:%S] %v");
    return made;
  }();
  return logger;
}

}  // namespace

Level level() { return shown_level; }

void set_level(Level lowest_shown) { shown_level = lowest_shown; }

void set_sink(Sink sink) {
  const std::lock_guard lock(sink_mutex);
  custom_sink = std::move(sink);
}

void write(Level severity, std::string_view line) {
  if (severity < level()) return;
  std::unique_lock lock(sink_mutex);
  if (const Sink sink = custom_sink) {
    lock.unlock();
    return sink(severity, line);
  }
  spdlog::logger& logger = severity >= Level::Warning ? terminal<spdlog::sinks::stderr_sink_st>()
                                                      : terminal<spdlog::sinks::stdout_sink_st>();
  logger.info("[{}] {}", std::string_view("VIWE")[static_cast<int>(severity)], line);
}

}  // namespace pn::log
