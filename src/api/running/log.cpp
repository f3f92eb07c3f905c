#include "pacenote/log.h"

#include "base/log.h"

namespace pacenote {

void set_log_level(LogLevel lowest) { pn::log::set_level(static_cast<pn::log::Level>(lowest)); }

void set_log_sink(std::function<void(LogLevel, std::string_view)> sink) {
  if (!sink) return pn::log::set_sink({});
  pn::log::set_sink([sink = std::move(sink)](pn::log::Level level, std::string_view line) {
    sink(static_cast<LogLevel>(level), line);
  });
}

}  // namespace pacenote
