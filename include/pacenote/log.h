#pragma once

#include <functional>

#include "pacenote/tensor.h"

namespace pacenote {

enum class LogLevel : uint8_t { Verbose, Info, Warning, Error, Off };

/// The lowest level that is shown. It starts at Info.
PACENOTE_API void set_log_level(LogLevel lowest);
/// Sends lines to `sink`, from any thread, instead of the terminal. An empty sink restores the terminal.
PACENOTE_API void set_log_sink(std::function<void(LogLevel, std::string_view)> sink);

}  // namespace pacenote
