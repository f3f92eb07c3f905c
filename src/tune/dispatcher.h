// Makes a pool's workers interchangeable: only those on one kind of hardware get work, each times the default route
// before its first trial, and a job whose worker is lost goes to another.
#pragma once

#include <deque>

#include "tune/pool.h"

namespace pn::tune {

struct Completed {
  int64_t ticket = 0;
  Reply reply;
  double seconds = 0;
};

class Dispatcher {
 public:
  /// `carry_on` is called several times a second while the dispatcher waits, and returns false to stop the wait.
  Dispatcher(Pool& pool, double trial_seconds, std::function<bool()> carry_on);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  /// Starts the workers, and keeps those on `hardware` if there are any, else the largest group. Nothing if stopped.
  std::optional<Description> start_workers(const std::string& hardware);
  /// From now on, an unpaired trial's `anchor_ms` is the time that its worker measured for `job`.
  void calibrate_with(TrialJob job) { calibration_ = std::move(job); }

  [[nodiscard]] int size() const;
  [[nodiscard]] bool has_room() const;
  [[nodiscard]] bool has_work() const;
  void post(int64_t ticket, Job job);
  /// Waits a moment for a job to finish.
  std::optional<Completed> wait();
  /// Runs one job while nothing else is posted, on the same worker as the last call if that still lives.
  Reply call(Job job);
  void abandon_all();

 private:
  struct Task {
    int64_t ticket = 0;
    Job job;
    int losses = 0;        // Of workers, while it ran.
    int false_starts = 0;  // Of workers, before it ran.
  };
  enum class State : uint8_t { Unknown, Describing, Idle, Calibrating, Working, Dismissed };
  struct Member {
    State state = State::Unknown;
    std::optional<double> default_ms;  // 0 if the default route failed.
    Task task;
    double since = 0;
    int failures = 0;
  };

  void dispatch();
  void start(int worker, State state, const Job& job);
  void admit(int worker, const Reply& reply);
  std::optional<Completed> settle(Member& member, Reply reply);
  [[nodiscard]] int count(State state) const;

  Pool& pool_;
  double trial_seconds_;
  std::function<bool()> carry_on_;
  std::vector<Member> members_;
  std::deque<Task> backlog_;
  std::optional<Description> description_;
  std::optional<TrialJob> calibration_;
  std::string last_failure_;
  int first_choice_ = 0;
  double last_alive_ = 0;
};

}  // namespace pn::tune
