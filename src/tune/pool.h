// Workers, each of which does one job at a time on a device of its own.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "tune/job.h"

namespace pn::tune {

/// Does jobs in this process.
class Worker {
 public:
  virtual ~Worker() = default;
  /// Work that comes before `job` and is not its own: neither its time nor a crash in it counts against the job.
  virtual void prepare(const Job& /*job*/) {}
  virtual Reply run(const Job& job) = 0;
  /// False once the process that holds it should be replaced.
  [[nodiscard]] virtual bool healthy() const { return true; }
};

std::unique_ptr<Worker> builder_worker(std::unique_ptr<Builder> builder);
/// Runs `command` for each trial, as trtexec runs its child. Its output is shown only if `echo` is set.
std::unique_ptr<Worker> program_worker(std::vector<std::string> command, Identity identity, bool echo);
/// The knobs that `program --helpBuildRoute` prints.
KnobDatabase program_knobs(const std::string& program);

struct Finished {
  int worker = 0;
  Reply reply;
};

class Pool {
 public:
  virtual ~Pool() = default;
  [[nodiscard]] virtual int size() const = 0;
  /// The worker must be idle. A job that takes over `seconds` fails; 0 is no limit.
  virtual void submit(int worker, const Job& job, double seconds) = 0;
  /// Nothing if no job finishes within `seconds`.
  virtual std::optional<Finished> wait(double seconds) = 0;
  /// Gives up the worker's job, whose reply will never come.
  virtual void abandon(int worker) = 0;
  /// In seconds, from any fixed moment.
  [[nodiscard]] virtual double now() const;
};

/// One worker on the calling thread. Nothing shields the caller from a crash or a hang.
std::unique_ptr<Pool> inline_pool(std::unique_ptr<Worker> worker);
/// One process for each command, which must call serve(). It is started again after a crash, a hang or a fault.
std::unique_ptr<Pool> process_pool(std::vector<std::vector<std::string>> commands);
/// One process that passes jobs on to the workers of a cluster.
std::unique_ptr<Pool> relay_pool(const std::vector<std::string>& command);

/// The body of a worker process: answers jobs on the socket that is its standard input. Returns the exit status.
int serve(const std::function<std::unique_ptr<Worker>()>& create);
/// The same, passing each job to a process pool of one: a cluster's node gets its time limits and restarts from this.
int supervise(const std::vector<std::string>& command);

}  // namespace pn::tune
