// Times an engine as trtexec does, and summarises the samples.
#pragma once

#include "runtime/runtime.h"

namespace pn::engine {

struct TimingOptions {
  double warm_up_ms = 200;
  double duration_s = 3;    // After the warm-up, it goes on until both this and `iterations` are met.
  int64_t iterations = 10;  // A negative duration never ends.
  double sleep_ms = 0;      // Before the first run.
  double idle_ms = 0;       // Between runs.
  bool transfers = false;   // Whether each run copies its inputs in and its outputs out.
};

/// One inference, in milliseconds.
struct TimedRun {
  double start = 0;  // Since timing began.
  double to_device = 0;
  RunTime run;  // A host tail counts in `compute` and `call`.
  double to_host = 0;

  [[nodiscard]] double latency() const { return to_device + run.compute + to_host; }
  [[nodiscard]] double end() const { return start + to_device + run.call + to_host; }
};

/// The runs after the warm-up. The contexts run at once, each on a thread of its own.
std::vector<TimedRun> time_runs(const std::vector<Context*>& contexts, const std::vector<Tensor>& inputs,
                                const TimingOptions& options);

/// One run on the inputs that the context holds, with any host tail.
RunTime timed_run(Context& context);

/// For each of the session's steps(), its milliseconds in each run on the inputs that the context holds: `runs`
/// of them, or fewer if they are slow.
std::vector<std::vector<double>> profile_steps(Context& context, int runs);

/// Inputs to time an engine on, and their share of the mean.
struct TimingCase {
  std::vector<Tensor> inputs;
  double weight = 1;
};

/// Times an engine on several cases, each in a context of its own. Times are their weighted mean, in milliseconds.
class CaseTimer {
 public:
  /// `cases` must outlive it.
  CaseTimer(const std::shared_ptr<const Runtime>& runtime, const SessionOptions& options,
            const std::vector<TimingCase>& cases);

  /// By the device's clock.
  double one_run();
  /// When `runs` of each case are queued back to back.
  double queued_runs(int runs);
  /// That of the case with the most weight, holding its inputs.
  Context& commonest();
  /// One of the contexts, for other runs. The next timing gives it its inputs again.
  Context& borrow();

 private:
  Context& primed(size_t index);

  const std::vector<TimingCase>* cases_;
  std::vector<Context> contexts_;
  std::vector<bool> holds_inputs_;
};

class Distribution {
 public:
  /// At least one sample.
  explicit Distribution(std::vector<double> samples);

  [[nodiscard]] double min() const { return sorted_.front(); }
  [[nodiscard]] double max() const { return sorted_.back(); }
  [[nodiscard]] double sum() const;
  [[nodiscard]] double mean() const { return sum() / static_cast<double>(sorted_.size()); }
  [[nodiscard]] double median() const;
  /// By trtexec's rule, for 0 to 100.
  [[nodiscard]] double percentile(double percent) const;

 private:
  std::vector<double> sorted_;
};

}  // namespace pn::engine
