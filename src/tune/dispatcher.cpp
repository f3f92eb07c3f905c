#include "tune/dispatcher.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"

namespace pn::tune {
namespace {

constexpr double kTickSeconds = 0.1;
constexpr double kStartUpSeconds = 20;    // How long the first worker waits for the others. Late ones still join.
constexpr double kNoWorkerSeconds = 600;  // How long a sweep waits for any worker to come back.
constexpr int kMostLosses = 3;
constexpr int kMostFalseStarts = 8;

std::string hardware_of(const Description& description) {
  const auto found = description.identity.find("hardware");
  return found == description.identity.end() ? "" : found->second;
}

/// Whichever of a job's preparations killed its worker is left out of the next attempt.
void simplify(Job& job) {
  auto* trial = std::get_if<TrialJob>(&job);
  if (!trial) return;
  if (trial->upcoming.empty()) trial->paired = false;
  trial->upcoming.clear();
}

}  // namespace

Dispatcher::Dispatcher(Pool& pool, double trial_seconds, std::function<bool()> carry_on)
    : pool_(pool), trial_seconds_(trial_seconds), carry_on_(std::move(carry_on)), members_(pool.size()) {}

Dispatcher::~Dispatcher() {
  for (Member& member : members_) {
    if (member.state == State::Describing) member.state = State::Working;
  }
  abandon_all();
}

int Dispatcher::count(State state) const {
  return static_cast<int>(std::ranges::count(members_, state, &Member::state));
}
int Dispatcher::size() const { return pool_.size() - count(State::Dismissed); }
bool Dispatcher::has_room() const { return backlog_.empty() && count(State::Idle) > 0; }
bool Dispatcher::has_work() const { return !backlog_.empty() || count(State::Working) + count(State::Calibrating) > 0; }

std::optional<Description> Dispatcher::start_workers(const std::string& hardware) {
  dispatch();
  std::map<int, Reply> replies;
  std::map<std::string, int> votes;
  for (double end = INFINITY; std::ssize(replies) < pool_.size() && pool_.now() < end;) {
    if (!carry_on_()) return std::nullopt;
    std::optional<Finished> finished = pool_.wait(kTickSeconds);
    if (!finished) continue;
    if (const auto* description = std::get_if<Description>(&finished->reply)) {
      const std::string kind = hardware_of(*description);
      votes[kind] += kind == hardware ? pool_.size() : 1;
      if (!description_ || votes[kind] > votes[hardware_of(*description_)]) description_ = *description;
      end = std::min(end, pool_.now() + kStartUpSeconds);
    }
    members_[finished->worker].state = State::Unknown;
    replies.emplace(finished->worker, std::move(finished->reply));
  }
  if (!description_) throw Error(std::get<Failure>(replies.begin()->second).message);
  for (const auto& [worker, reply] : replies) admit(worker, reply);
  last_alive_ = pool_.now();
  return description_;
}

void Dispatcher::admit(int worker, const Reply& reply) {
  Member& member = members_[worker];
  member.default_ms.reset();
  const auto* description = std::get_if<Description>(&reply);
  std::string fault;
  if (!description || !description_) {
    const auto& failure = std::get<Failure>(reply);
    member.state = State::Unknown;
    if (failure.worker_lost && ++member.failures < kMostFalseStarts) return;
    fault = failure.message;
  } else if (description->identity != description_->identity ||
             description->knobs.version != description_->knobs.version) {
    fault = hardware_of(*description) == hardware_of(*description_)
                ? "Its files or its builder differ from the others'."
                : fmt::format("It has {}, and this sweep ranks routes on {}.", hardware_of(*description),
                              hardware_of(*description_));
  }
  member.state = fault.empty() ? State::Idle : State::Dismissed;
  if (fault.empty()) return;
  log::warning("Worker {} is left out. {}", worker, fault);
  last_failure_ = fault;
}

void Dispatcher::start(int worker, State state, const Job& job) {
  double seconds = trial_seconds_;
  if (std::holds_alternative<DescribeJob>(job)) seconds = std::max(seconds, 600.0);
  if (const auto* compare = std::get_if<CompareJob>(&job)) {
    seconds = (seconds + 2 * compare->seconds_a_turn) * static_cast<double>(compare->routes.size());
  }
  if (const auto* advise = std::get_if<AdviseJob>(&job)) seconds += 4 * advise->seconds;
  // Checking every sample is no trial, and may rightly take longer than one.
  if (const auto* trial = std::get_if<TrialJob>(&job); trial && !trial->timed) seconds = std::max(10 * seconds, 60.0);
  members_[worker].state = state;
  members_[worker].since = pool_.now();
  pool_.submit(worker, job, trial_seconds_ > 0 ? seconds : 0);
}

void Dispatcher::dispatch() {
  for (int offset = 0; offset < pool_.size(); ++offset) {
    const int worker = (first_choice_ + offset) % pool_.size();
    Member& member = members_[worker];
    if (member.state == State::Unknown) start(worker, State::Describing, DescribeJob{});
    if (member.state != State::Idle || backlog_.empty()) continue;
    member.task = std::move(backlog_.front());
    backlog_.pop_front();
    const auto* trial = std::get_if<TrialJob>(&member.task.job);
    if (calibration_ && trial && trial->timed && !member.default_ms && trial->route != calibration_->route) {
      start(worker, State::Calibrating, *calibration_);
    } else {
      start(worker, State::Working, member.task.job);
    }
  }
}

void Dispatcher::post(int64_t ticket, Job job) {
  backlog_.push_back({ticket, std::move(job)});
  dispatch();
}

std::optional<Completed> Dispatcher::wait() {
  dispatch();
  if (count(State::Describing) < size()) last_alive_ = pool_.now();
  if (size() == 0 || pool_.now() > last_alive_ + kNoWorkerSeconds) {
    fail("No worker is left. {} Finished trials are in the tuning cache; --continue goes on from them.", last_failure_);
  }
  std::optional<Finished> finished = pool_.wait(kTickSeconds);
  if (!finished) return std::nullopt;
  Member& member = members_[finished->worker];
  if (member.state == State::Describing) {
    admit(finished->worker, finished->reply);
    return std::nullopt;
  }
  const auto* failure = std::get_if<Failure>(&finished->reply);
  if (member.state == State::Calibrating && !(failure && failure->worker_lost)) {
    const auto* measured = std::get_if<Measurement>(&finished->reply);
    member.default_ms = measured ? measured->ms : 0;
    start(finished->worker, State::Working, member.task.job);
    return std::nullopt;
  }
  first_choice_ = finished->worker;
  return settle(member, std::move(finished->reply));
}

std::optional<Completed> Dispatcher::settle(Member& member, Reply reply) {
  Task task = std::move(member.task);
  const bool was_running = std::exchange(member.state, State::Idle) == State::Working;
  if (auto* failure = std::get_if<Failure>(&reply); failure && (failure->worker_lost || !failure->started)) {
    last_failure_ = failure->message;
    if (failure->worker_lost) {
      log::warning("A worker was lost, and its job goes to another. {}", failure->message);
      member.state = State::Unknown;
    } else {
      simplify(task.job);
    }
    ++(was_running && failure->started ? task.losses : task.false_starts);
    if (task.losses < kMostLosses && task.false_starts < (failure->worker_lost ? kMostFalseStarts : 3)) {
      backlog_.push_front(std::move(task));
      return std::nullopt;
    }
    if (failure->worker_lost) failure->message = "It kept killing its workers. " + failure->message;
  }
  if (auto* measured = std::get_if<Measurement>(&reply); measured && calibration_ && measured->ms > 0) {
    if (std::get<TrialJob>(task.job).route == calibration_->route) member.default_ms = measured->ms;
    measured->anchor_ms = member.default_ms.value_or(0);
  }
  return Completed{task.ticket, std::move(reply), pool_.now() - member.since};
}

Reply Dispatcher::call(Job job) {
  PN_CHECK(!has_work());
  post(0, std::move(job));
  while (carry_on_()) {
    if (std::optional<Completed> completed = wait()) return std::move(completed->reply);
  }
  abandon_all();
  return Failure{.message = "It was interrupted.", .started = false};
}

void Dispatcher::abandon_all() {
  backlog_.clear();
  for (int worker = 0; worker < pool_.size(); ++worker) {
    State& state = members_[worker].state;
    if (state != State::Working && state != State::Calibrating) continue;
    pool_.abandon(worker);
    state = State::Idle;
  }
}

}  // namespace pn::tune
