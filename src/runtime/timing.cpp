#include "runtime/timing.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>

#include "runtime/stopwatch.h"

namespace pn::engine {
namespace {

void sleep_ms(double ms) {
  if (ms > 0) std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms));
}

std::vector<TimedRun> time_context(Context& context, const std::vector<Tensor>& inputs, const TimingOptions& options,
                                   const Stopwatch& clock) {
  std::vector<Tensor> outputs;
  if (options.transfers && !context.has_host_tail()) outputs = context.run(inputs);
  const bool endless = options.duration_s < 0;
  std::vector<TimedRun> runs;
  sleep_ms(options.sleep_ms);
  const double warm_at = clock.ms() + options.warm_up_ms;
  while (runs.empty() || runs.size() < options.iterations ||
         runs.back().end() - runs.front().start < options.duration_s * 1000) {
    TimedRun timed{.start = clock.ms()};
    if (options.transfers) {
      context.write_inputs(inputs);
      timed.to_device = clock.ms() - timed.start;
    }
    timed.run = timed_run(context);
    if (!outputs.empty()) {
      const Stopwatch copying;
      Session& session = context.session();
      for (size_t i = 0; i < outputs.size(); ++i) session.read_output(i, outputs[i].data(), Memory::Host, nullptr);
      session.synchronize(nullptr);
      timed.to_host = copying.ms();
    }
    if (timed.start >= warm_at && !endless) runs.push_back(timed);
    sleep_ms(options.idle_ms);
  }
  return runs;
}

}  // namespace

RunTime timed_run(Context& context) {
  RunTime time = context.session().timed_run();
  if (context.has_host_tail()) {
    const Stopwatch tail;
    context.read_outputs();
    const double ms = tail.ms();
    time.compute += ms;
    time.call += ms;
  }
  return time;
}

std::vector<TimedRun> time_runs(const std::vector<Context*>& contexts, const std::vector<Tensor>& inputs,
                                const TimingOptions& options) {
  for (Context* context : contexts) context->write_inputs(inputs);
  const Stopwatch clock;
  std::vector<std::future<std::vector<TimedRun>>> others;
  for (size_t i = 1; i < contexts.size(); ++i) {
    others.push_back(
        std::async(std::launch::async, [&, i] { return time_context(*contexts[i], inputs, options, clock); }));
  }
  std::vector<TimedRun> runs = time_context(*contexts.front(), inputs, options, clock);
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(runs));
  std::ranges::sort(runs, {}, &TimedRun::start);
  return runs;
}

std::vector<std::vector<double>> profile_steps(Context& context, int runs) {
  constexpr int kLeastRuns = 3;
  constexpr double kEnoughSeconds = 1;
  std::vector<std::vector<double>> times(context.session().profiled_run().size());
  const Stopwatch clock;
  for (int run = 0; run < runs && (run < kLeastRuns || clock.seconds() < kEnoughSeconds); ++run) {
    const std::vector<double> ms = context.session().profiled_run();
    PN_CHECK(ms.size() == times.size());
    for (size_t step = 0; step < ms.size(); ++step) times[step].push_back(ms[step]);
  }
  return times;
}

CaseTimer::CaseTimer(const std::shared_ptr<const Runtime>& runtime, const SessionOptions& options,
                     const std::vector<TimingCase>& cases)
    : cases_(&cases), holds_inputs_(cases.size()) {
  while (contexts_.size() < cases.size()) contexts_.emplace_back(runtime, options);
}

Context& CaseTimer::primed(size_t index) {
  if (!holds_inputs_[index]) contexts_[index].write_inputs((*cases_)[index].inputs);
  holds_inputs_[index] = true;
  return contexts_[index];
}

double CaseTimer::one_run() {
  double mean = 0;
  for (size_t i = 0; i < contexts_.size(); ++i) mean += (*cases_)[i].weight * timed_run(primed(i)).compute;
  return mean;
}

double CaseTimer::queued_runs(int runs) {
  double mean = 0;
  for (size_t i = 0; i < contexts_.size(); ++i) {
    Session& session = primed(i).session();
    const Stopwatch clock;
    for (int run = 0; run < runs; ++run) session.enqueue(nullptr);
    session.synchronize(nullptr);
    mean += (*cases_)[i].weight * clock.ms() / runs;
  }
  return mean;
}

Context& CaseTimer::commonest() {
  return primed(std::ranges::max_element(*cases_, {}, &TimingCase::weight) - cases_->begin());
}

Context& CaseTimer::borrow() {
  holds_inputs_[0] = false;
  return contexts_[0];
}

Distribution::Distribution(std::vector<double> samples) : sorted_(std::move(samples)) {
  PN_CHECK(!sorted_.empty());
  std::ranges::sort(sorted_);
}

double Distribution::sum() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0); }

double Distribution::median() const { return (sorted_[(sorted_.size() - 1) / 2] + sorted_[sorted_.size() / 2]) / 2; }

double Distribution::percentile(double percent) const {
  const auto count = static_cast<int64_t>(sorted_.size());
  const auto above = static_cast<int64_t>((1 - static_cast<float>(percent) / 100) * static_cast<float>(count));
  return sorted_[std::max<int64_t>(count - 1 - above, 0)];
}

}  // namespace pn::engine
