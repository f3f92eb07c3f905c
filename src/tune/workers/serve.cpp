// The far side of a process pool.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "tune/pool.h"
#include "tune/workers/process.h"
#include "tune/workers/wire.h"

namespace pn::tune {
namespace {

std::atomic<bool> job_in_progress{false};

/// Takes over standard input, and makes sure that no job outlives the tuner, even after kill -9.
int adopt_input() {
  struct stat input {};
  if (::fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    fail("Only the tuner starts its workers. Remove --tuningWorker from the command.");
  }
  std::signal(SIGTTOU, SIG_IGN);  // It logs to the terminal from outside the foreground group.
  std::thread([] {
    pollfd watched{.fd = STDIN_FILENO, .events = POLLRDHUP};
    while (::poll(&watched, 1, -1) <= 0) {
    }
    while (!job_in_progress) ::usleep(50'000);
    ScratchFolder::remove_all_of(::getpid());
    ::kill(::getpgrp() == ::getpid() ? 0 : ::getpid(), SIGKILL);
  }).detach();
  return ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
}

/// The worker's side of the channel. While it lives, the log goes there too, and so obeys the tuner's level and sink.
class Outbox {
 public:
  explicit Outbox(const Channel& channel) : channel_(channel) {
    log::set_sink([this](log::Level level, std::string_view text) {
      send({.log = LogLine{level, std::string(text)}});
    });
  }
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox() { log::set_sink({}); }

  void send(const Answer& answer) {
    const std::lock_guard lock(mutex_);
    channel_.send(encode(answer));
  }

 private:
  const Channel& channel_;
  std::mutex mutex_;
};

}  // namespace

int serve(const std::function<std::unique_ptr<Worker>()>& create) {
  Channel channel(adopt_input());
  Outbox outbox(channel);
  std::unique_ptr<Worker> worker;
  while (const auto line = channel.read_line()) {
    const Order order = decode_order(*line);
    if (!order.job) continue;
    job_in_progress = true;
    Answer answer;
    try {
      if (!worker) worker = create();
      worker->prepare(*order.job);
      if (worker->healthy()) {
        outbox.send({});
        answer.reply = worker->run(*order.job);
      } else {
        answer.reply = Failure{.message = "The worker failed while it prepared the trial.", .started = false};
      }
    } catch (const std::exception& error) {
      answer.reply = Failure{.message = error.what(), .started = worker != nullptr};
    }
    answer.leaving = !worker || !worker->healthy();
    std::fflush(nullptr);
    job_in_progress = false;
    outbox.send(answer);
    if (answer.leaving) ::_exit(1);  // Destructors may hang on a device in this state.
  }
  return 0;
}

int supervise(const std::vector<std::string>& command) {
  Channel channel(adopt_input());
  const std::unique_ptr<Pool> pool = process_pool({command});
  while (const auto line = channel.read_line()) {
    const Order order = decode_order(*line);
    if (!order.job) continue;
    job_in_progress = true;
    pool->submit(0, *order.job, order.seconds);
    std::optional<Finished> finished;
    while (!finished) finished = pool->wait(60);
    job_in_progress = false;
    channel.send(encode(Answer{order.worker, std::move(finished->reply)}));
  }
  return 0;
}

}  // namespace pn::tune
