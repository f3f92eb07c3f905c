#include "tune/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "tune/workers/stopwatch.h"

namespace pn::tune {
namespace {

using Line = nlohmann::ordered_json;
constexpr int kJournalFormat = 1;

std::string line_text(const Line& line) { return line.dump(-1, ' ', false, Line::error_handler_t::replace) + "\n"; }

/// JSON has no NaN or infinity, and writes null for them.
double number_or(const Line& object, const char* key, double otherwise) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? found->get<double>() : otherwise;
}

std::string shell_quoted(const std::vector<std::string>& words) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
  std::string text;
  for (const std::string& word : words) {
    const bool plain = !word.empty() && word.find_first_not_of(kPlain) == std::string::npos;
    text.append(text.empty() ? "" : " ").append(plain ? "" : "'");
    for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
    text += plain ? "" : "'";
  }
  return text;
}

Line outcome_line(const Outcome& outcome) {
  Line line{{"trials", outcome.trials},         {"exhausted", outcome.exhausted},
            {"winner", outcome.winner},         {"engine_sha256", outcome.engine_hash},
            {"default_ms", outcome.default_ms}, {"winner_ms", outcome.winner_ms}};
  if (const auto& gain = outcome.gain) {
    line["gain"] = {{"estimate", gain->estimate},
                    {"low", gain->low},
                    {"high", gain->high},
                    {"rounds", gain->rounds},
                    {"significant", gain->significant}};
  }
  return line;
}

Outcome read_outcome(const Line& line) {
  Outcome outcome{line.at("trials"), line.at("exhausted"),  line.at("winner"),   line.at("engine_sha256"),
                  std::nullopt,      line.at("default_ms"), line.at("winner_ms")};
  if (line.contains("gain")) {
    const Line& gain = line["gain"];
    outcome.gain =
        Gain{gain.at("estimate"), gain.at("low"), gain.at("high"), gain.at("rounds"), gain.at("significant")};
  }
  return outcome;
}

Line header_line(const JournalHeader& header) {
  const Provenance& source = header.provenance;
  const auto widened = [](double value) { return static_cast<double>(static_cast<float>(value)); };
  Line files = Line::object();
  if (!source.model.empty()) files["onnx"] = source.model;
  if (!header.engine.empty()) files["save_engine"] = header.engine;
  if (!source.inputs.empty()) files["inputs"] = source.inputs;
  if (!source.reference_outputs.empty()) files["ref_outputs"] = source.reference_outputs;
  Line own{{"format", kJournalFormat},
           {"directory", source.directory},
           {"expression_given", header.expression_given},
           {"identity", header.identity}};
  if (header.outcome) own["outcome"] = outcome_line(*header.outcome);
  return {{"tuner_version", header.tuner_version},
          {"accuracy_algorithm", source.accuracy_algorithm},
          {"accuracy_parameter",
           {{"atol", widened(source.atol)}, {"rtol", widened(source.rtol)}, {"epsilon", widened(source.threshold)}}},
          {"searching_algorithm", header.search},
          {"command_line", shell_quoted(source.argv)},
          {"default_build_route", header.default_route.text()},
          {"tuning_expr", header.expression},
          {"files", files},
          {"argv", source.argv},
          {"pacenote", own}};
}

JournalHeader read_header(const Line& line) {
  const Line own = line.value("pacenote", Line::object());
  if (own.value("format", kJournalFormat) > kJournalFormat) {
    fail("The tuning cache was written by a newer Pacenote. Upgrade, or start a fresh sweep.");
  }
  JournalHeader header{.tuner_version = line.at("tuner_version"),
                       .search = line.at("searching_algorithm"),
                       .default_route = CompactRoute::as_written(line.value("default_build_route", "")),
                       .expression = line.at("tuning_expr"),
                       .expression_given = own.value("expression_given", true),
                       .provenance = {.argv = line.at("argv"), .directory = own.value("directory", "")},
                       .identity = own.value("identity", Identity())};
  if (own.contains("outcome")) header.outcome = read_outcome(own["outcome"]);
  return header;
}

Line trial_line(const Trial& trial) {
  const Measurement& result = trial.result;
  const bool crash = result.status == Status::Crashed;
  return {{"iter", trial.index},
          {"build_route", trial.route.text()},
          {"crash", crash},
          {"error_message", result.message},
          {"accuracy_loss", crash || result.losses.empty() ? Line() : Line(result.losses)},
          {"gpu_time", crash ? Line() : Line(result.ms)},
          {"pacenote",
           {{"seconds", std::round(trial.seconds * 1000) / 1000},
            {"check", result.check == Check::Full ? "full" : "quick"},
            {"strain", result.strain},
            {"accuracy", result.accuracy},
            {"anchor", trial.anchor},
            {"anchor_ms", result.anchor_ms},
            {"error", result.error},
            {"device_bytes", result.device_bytes},
            {"fingerprint", result.fingerprint},
            {"repeated", result.repeated},
            {"engine_sha256", trial.engine_hash}}}};
}

Trial read_trial(const Line& line) {
  const Line own = line.value("pacenote", Line::object());
  Trial trial{.index = line.at("iter"),
              .route = CompactRoute::as_written(line.at("build_route")),
              .result = {.message = line.at("error_message"),
                         .check = own.value("check", "full") == "full" ? Check::Full : Check::Quick,
                         .strain = number_or(own, "strain", INFINITY),
                         .accuracy = own.value("accuracy", ""),
                         .ms = number_or(line, "gpu_time", 0),
                         .anchor_ms = number_or(own, "anchor_ms", 0),
                         .error = number_or(own, "error", INFINITY),
                         .device_bytes = own.value("device_bytes", int64_t{0}),
                         .fingerprint = own.value("fingerprint", ""),
                         .repeated = own.value("repeated", false)},
              .seconds = number_or(own, "seconds", 0),
              .anchor = own.value("anchor", int64_t{-1}),
              .engine_hash = own.value("engine_sha256", "")};
  Measurement& result = trial.result;
  if (!line.at("crash")) result.status = result.message.empty() && result.ms > 0 ? Status::Passed : Status::Rejected;
  const Line losses = line.value("accuracy_loss", Line());
  for (const auto& loss : losses.items()) result.losses[loss.key()] = number_or(losses, loss.key().c_str(), NAN);
  return trial;
}

}  // namespace

JournalContents read_journal(const fs::path& path) {
  const std::string text = read_file(path);
  JournalContents contents;
  bool has_header = false;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line(text.data() + start, end - start);
    start = end + 1;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      if (has_header) {
        contents.trials.push_back(read_trial(Line::parse(line)));
      } else {
        contents.header = read_header(Line::parse(line));
      }
    } catch (const nlohmann::json::exception&) {
      if (!has_header) break;
      if (text.find_first_not_of(" \t\r\n", end) == std::string::npos) break;
      fail("Line {} of the tuning cache '{}' is damaged. Delete that line, or start a fresh sweep.", number,
           path.string());
    }
    has_header = true;
  }
  if (!has_header) fail("'{}' is not a tuning cache: it does not start with a sweep's header.", path.string());
  return contents;
}

Journal::Journal(fs::path path) : path_(std::move(path)) {
  if (path_.empty()) return;
  if (fs::is_other(path_)) path_.clear();  // Such as /dev/null.
  if (fs::exists(path_)) lock();
}

Journal::~Journal() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void Journal::lock() {
  const int opened = ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (opened < 0) fail("Cannot write '{}': {}. Choose another --tuningCacheFile.", path_.string(), strerror(errno));
  if (descriptor_ >= 0) ::close(descriptor_);
  descriptor_ = opened;
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(std::exchange(descriptor_, -1));
    fail("Another sweep is writing '{}'. Wait for it, or choose another --tuningCacheFile.", path_.string());
  }
}

void Journal::set_aside() {
  if (path_.empty() || !fs::exists(path_) || fs::is_empty(path_)) return;
  int number = 1;
  const auto backup = [&] { return fmt::format("{}.{}", path_.string(), number); };
  while (fs::exists(fs::symlink_status(backup()))) ++number;
  fs::rename(path_, backup());
  log::warning("'{}' exists, and is kept as '{}'. --continue resumes a sweep.", path_.string(), backup());
}

void Journal::write(const JournalContents& contents) {
  if (path_.empty()) return;
  std::string text = line_text(header_line(contents.header));
  for (const Trial& trial : contents.trials) text += line_text(trial_line(trial));
  write_file(path_, text);
  lock();
}

void Journal::append(const Trial& trial) {
  if (path_.empty()) return;
  const std::string line = line_text(trial_line(trial));
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) {
      fail("Cannot add to '{}': {}. Free some space, then --continue.", path_.string(), strerror(errno));
    }
    if (written > 0) rest.remove_prefix(written);
  }
  // A written row survives any end of this process. Syncing is for power cuts, and too slow for every row.
  if (steady_seconds() < last_sync_ + 1) return;
  ::fdatasync(descriptor_);
  last_sync_ = steady_seconds();
}

}  // namespace pn::tune
