// Drives an outside builder through trtexec's child protocol, and takes nothing that it reports on trust.
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "tune/pool.h"
#include "tune/workers/process.h"

namespace pn::tune {
namespace {

/// ": " and the last line of `text`, or nothing.
std::string last_words(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  text = text.substr(text.find_last_of('\n') + 1, 400);
  return text.empty() ? "" : fmt::format(": {}", text);
}

/// Fills in what the child measured. Returns what is wrong with the file, or nothing.
std::string read_result(const fs::path& path, Measurement& result, bool& accuracy_failed) {
  if (!fs::exists(path)) return "wrote no result file";
  const auto json = nlohmann::json::parse(read_file(path), nullptr, false);
  if (!json.is_object()) return "wrote a malformed result file";
  const auto time = json.value("gpu_time_ms", nlohmann::json());
  if (time.is_number() && time > 0) result.ms = time;
  accuracy_failed = json.value("accuracy_failed", nlohmann::json(false)) != false;
  const auto losses = json.value("accuracy_loss", nlohmann::json());
  if (!losses.is_object() && !losses.is_null()) return "wrote a malformed result file";
  for (const auto& loss : losses.items()) {
    result.losses[loss.key()] = loss.value().is_number() ? loss.value().get<double>() : NAN;
  }
  return "";
}

class ProgramWorker final : public Worker {
 public:
  ProgramWorker(std::vector<std::string> command, Identity identity, bool echo)
      : command_(std::move(command)), identity_(std::move(identity)), echo_(echo) {}

  Reply run(const Job& job) override {
    if (std::holds_alternative<DescribeJob>(job)) return Description{program_knobs(command_.front()), identity_};
    if (const auto* trial = std::get_if<TrialJob>(&job)) return run_child(trial->route, trial->engine);
    if (const auto* compare = std::get_if<CompareJob>(&job)) return run_in_turn(*compare);
    return Failure{"An outside builder only builds and times."};
  }

 private:
  [[nodiscard]] Comparison run_in_turn(const CompareJob& job) const {
    Comparison comparison{std::vector<double>(job.routes.size())};
    for (size_t place = 0; place < job.routes.size(); ++place) {
      const size_t i = (place + job.round) % job.routes.size();
      const Measurement result = run_child(job.routes[i], "");
      if (result.passed()) comparison.ms[i] = result.ms;
    }
    return comparison;
  }

  [[nodiscard]] Measurement run_child(const CompactRoute& route, const std::string& engine) const {
    const ScratchFolder scratch;
    std::vector<std::string> command = command_;
    command.push_back("--setBuildRoute=" + route.text());
    command.push_back("--saveEngine=" + (engine.empty() ? scratch / "engine" : engine));
    command.push_back("--tuningResultFile=" + scratch / "result.json");
    const int status = wait_for(spawn(command, {.output = echo_ ? "" : "/dev/null", .errors = scratch / "errors"}));
    const std::string errors = read_file(scratch / "errors");
    if (echo_) std::fwrite(errors.data(), 1, errors.size(), stderr);

    const std::string ending = "child " + describe_exit(status);
    const auto crash = [&](const std::string& message) { return Measurement{.message = message + last_words(errors)}; };
    if (!WIFEXITED(status) || WEXITSTATUS(status) > 1) return crash(ending);
    Measurement result{.status = Status::Rejected};
    bool accuracy_failed = false;
    const std::string fault = read_result(scratch / "result.json", result, accuracy_failed);
    if (!fault.empty()) return crash(fmt::format("{} and {}", ending, fault));

    double worst = 0;
    for (const auto& [name, loss] : result.losses) worst = std::isfinite(loss) ? std::max(worst, loss) : INFINITY;
    result.strain = worst;  // Only the child knows the limit, but this still ranks the misses.
    result.accuracy = result.losses.empty() ? "not compared by the builder" : fmt::format("worst loss {:.4g}", worst);
    if (WEXITSTATUS(status) == 1) {
      result.message = ending;
    } else if (accuracy_failed || !std::isfinite(worst)) {
      result.message =
          accuracy_failed ? "child reported an accuracy failure" : "child reported a loss that is not finite";
    } else if (result.ms <= 0) {
      return crash("child reported no positive gpu_time_ms");
    } else if (!engine.empty() && !fs::is_regular_file(engine)) {
      return crash("child wrote no engine");
    } else {
      result.status = Status::Passed;
    }
    return result;
  }

  std::vector<std::string> command_;
  Identity identity_;
  bool echo_;
};

}  // namespace

KnobDatabase program_knobs(const std::string& program) {
  const ScratchFolder scratch;
  const int status =
      wait_for(spawn({program, "--helpBuildRoute"}, {.output = scratch / "output", .errors = scratch / "errors"}));
  if (status != 0) {
    fail("'{} --helpBuildRoute' {}{}. A builder must print its knobs for that flag.", program, describe_exit(status),
         last_words(read_file(scratch / "errors")));
  }
  return KnobDatabase::parse(read_file(scratch / "output"));
}

std::unique_ptr<Worker> program_worker(std::vector<std::string> command, Identity identity, bool echo) {
  return std::make_unique<ProgramWorker>(std::move(command), std::move(identity), echo);
}

}  // namespace pn::tune
