// Log lines in trtexec's format: information to stdout, warnings and errors to stderr.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <string_view>

namespace pn::log {

enum class Level { Verbose, Info, Warning, Error, Off };
using Sink = std::function<void(Level, std::string_view)>;

Level level();
void set_level(Level lowest_shown);
/// Sends lines to `sink` instead of the terminal; an empty sink restores the terminal.
void set_sink(Sink sink);
void write(Level severity, std::string_view line);

template <class... Args>
void verbose(fmt::format_string<Args...> message, Args&&... args) {
  if (level() <= Level::Verbose) write(Level::Verbose, fmt::format(message, std::forward<Args>(args)...));
}
template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::Info, fmt::format(message, std::forward<Args>(args)...));
}
template <class... Args>
void warning(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::Warning, fmt::format(message, std::forward<Args>(args)...));
}
template <class... Args>
void error(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::Error, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace pn::log
