// Jobs and replies as single lines of JSON. Both ends are the same version of Pacenote, so this is no stored format.
#pragma once

#include <optional>

#include "base/log.h"
#include "tune/job.h"

namespace pn::tune {

/// {"worker": 0, "seconds": 60, "job": {"kind": "trial", ...}}. Without a job, the worker's present one is given up.
struct Order {
  int worker = 0;
  double seconds = 0;
  std::optional<Job> job;
};

struct LogLine {
  log::Level level = log::Level::Info;
  std::string text;
};

/// {"worker": 0, "reply": {"kind": "measurement", ...}}. Without a reply, the job's own work has just begun.
struct Answer {
  int worker = 0;
  std::optional<Reply> reply;
  bool leaving = false;        // The process exits after this, and must be replaced.
  std::optional<LogLine> log;  // It then says nothing else.
};

std::string encode(const Order& order);
std::string encode(const Answer& answer);
/// These throw Error for a malformed line.
Order decode_order(const std::string& line);
Answer decode_answer(const std::string& line);

}  // namespace pn::tune
