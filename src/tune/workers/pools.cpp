// The three places where jobs run: this thread, local processes, and a cluster behind a relay.
#include <poll.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "tune/pool.h"
#include "tune/workers/process.h"
#include "tune/workers/stopwatch.h"
#include "tune/workers/wire.h"

namespace pn::tune {
namespace {

int poll_milliseconds(double seconds) { return static_cast<int>(std::ceil(std::clamp(seconds, 0.0, 60.0) * 1000)); }

class InlinePool final : public Pool {
 public:
  explicit InlinePool(std::unique_ptr<Worker> worker) : worker_(std::move(worker)) {}
  [[nodiscard]] int size() const override { return 1; }
  void submit(int /*worker*/, const Job& job, double /*seconds*/) override { job_ = job; }
  void abandon(int /*worker*/) override { job_.reset(); }

  std::optional<Finished> wait(double /*seconds*/) override {
    const std::optional<Job> job = std::exchange(job_, std::nullopt);
    if (!job) return std::nullopt;
    worker_->prepare(*job);
    return Finished{0, worker_->run(*job)};
  }

 private:
  std::unique_ptr<Worker> worker_;
  std::optional<Job> job_;
};

class ProcessPool final : public Pool {
 public:
  explicit ProcessPool(std::vector<std::vector<std::string>> commands) : slots_(commands.size()) {
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].command = std::move(commands[i]);
  }
  [[nodiscard]] int size() const override { return static_cast<int>(slots_.size()); }

  void submit(int worker, const Job& job, double seconds) override {
    Slot& slot = slots_[worker];
    if (!slot.peer) slot.peer = std::make_unique<Peer>(slot.command, kLeavingSeconds);
    slot.busy = true;
    slot.started = false;
    slot.limit = seconds > 0 ? seconds : INFINITY;
    // Starting up, running the reference and compiling ahead come before the job's own clock starts.
    slot.deadline = now() + std::max(10 * slot.limit, 60.0);
    slot.peer->channel().send(encode(Order{.job = job}));
  }

  std::optional<Finished> wait(double seconds) override {
    const double end = now() + seconds;
    do {
      double wake = end;
      std::vector<pollfd> watched(slots_.size(), {.fd = -1, .events = POLLIN});
      for (int i = 0; i < size(); ++i) {
        if (!slots_[i].busy) continue;
        watched[i].fd = slots_[i].peer->channel().descriptor();
        wake = std::min(wake, slots_[i].deadline);
      }
      ::poll(watched.data(), watched.size(), poll_milliseconds(wake - now()));
      for (int i = 0; i < size(); ++i) {
        if (!slots_[i].busy) continue;
        if (std::optional<Reply> reply = attend(slots_[i], watched[i].revents != 0)) {
          slots_[i].busy = false;
          return Finished{i, std::move(*reply)};
        }
      }
    } while (now() < end);
    return std::nullopt;
  }

  void abandon(int worker) override {
    slots_[worker].busy = false;
    retire(slots_[worker], 0);
  }

 private:
  static constexpr double kLeavingSeconds = 2;

  struct Slot {
    std::vector<std::string> command;
    std::unique_ptr<Peer> peer;
    bool busy = false;
    bool started = false;
    double limit = 0;
    double deadline = 0;
  };

  static int retire(Slot& slot, double grace_seconds) {
    const std::unique_ptr<Peer> peer = std::move(slot.peer);
    return peer ? peer->stop(grace_seconds) : 0;
  }

  std::optional<Reply> attend(Slot& slot, bool readable) const {
    const bool open = !readable || slot.peer->channel().receive();
    while (const auto line = slot.peer->channel().take_line()) {
      Answer answer = decode_answer(*line);
      if (answer.log) {
        log::write(answer.log->level, answer.log->text);
        continue;
      }
      if (answer.leaving) retire(slot, kLeavingSeconds);
      if (answer.reply) return std::move(answer.reply);
      slot.started = true;
      slot.deadline = now() + slot.limit;
    }
    if (!open) return Failure{"The worker " + describe_exit(retire(slot, kLeavingSeconds)) + ".", false, slot.started};
    if (now() < slot.deadline) return std::nullopt;
    retire(slot, 0);
    return Failure{fmt::format("It timed out after {:g} s (--trialTimeOut).", slot.limit), false, slot.started};
  }

  std::vector<Slot> slots_;
};

/// The relay's first line gives the number of workers as "worker", or a failure. It answers an order to give up a job
/// with a line that has no reply, after which no stale reply can come.
class RelayPool final : public Pool {
 public:
  explicit RelayPool(const std::vector<std::string>& command) : peer_(command, 30) {
    const std::optional<std::string> line = peer_.channel().read_line();
    if (!line) refuse_silence();
    const Answer greeting = decode_answer(*line);
    if (greeting.reply) throw Error(std::get<Failure>(*greeting.reply).message);
    unconfirmed_.resize(greeting.worker);
  }
  [[nodiscard]] int size() const override { return static_cast<int>(unconfirmed_.size()); }

  void submit(int worker, const Job& job, double seconds) override {
    peer_.channel().send(encode(Order{worker, seconds, job}));
  }

  void abandon(int worker) override {
    ++unconfirmed_[worker];
    peer_.channel().send(encode(Order{.worker = worker}));
  }

  std::optional<Finished> wait(double seconds) override {
    for (const double end = now() + seconds;;) {
      while (const auto line = peer_.channel().take_line()) {
        Answer answer = decode_answer(*line);
        int& unconfirmed = unconfirmed_.at(answer.worker);
        if (!answer.reply) {
          --unconfirmed;
        } else if (unconfirmed == 0) {
          return Finished{answer.worker, std::move(*answer.reply)};
        }
      }
      pollfd watched{.fd = peer_.channel().descriptor(), .events = POLLIN};
      if (::poll(&watched, 1, poll_milliseconds(end - now())) <= 0) return std::nullopt;
      if (!peer_.channel().receive()) refuse_silence();
    }
  }

 private:
  [[noreturn]] void refuse_silence() {
    fail("The link to the cluster {}. Finished trials are in the tuning cache, and --continue goes on from them.",
         describe_exit(peer_.stop(5)));
  }

  Peer peer_;
  std::vector<int> unconfirmed_;  // For each worker, the jobs given up whose replies may still come.
};

}  // namespace

double Pool::now() const { return steady_seconds(); }

std::unique_ptr<Pool> inline_pool(std::unique_ptr<Worker> worker) {
  return std::make_unique<InlinePool>(std::move(worker));
}

std::unique_ptr<Pool> process_pool(std::vector<std::vector<std::string>> commands) {
  return std::make_unique<ProcessPool>(std::move(commands));
}

std::unique_ptr<Pool> relay_pool(const std::vector<std::string>& command) {
  return std::make_unique<RelayPool>(command);
}

}  // namespace pn::tune
