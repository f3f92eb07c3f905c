#include "cuda/runtime/session.h"

#include <chrono>
#include <cmath>
#include <set>
#include <utility>

#include "base/log.h"
#include "cuda/runtime/bound_schedule.h"
#include "cuda/runtime/host_copier.h"
#include "cuda/runtime/lending.h"
#include "cuda/runtime/plan.h"
#include "cuda/runtime/workspace.h"
#include "graph/symbols.h"

namespace pn::cuda {
namespace {

using Kept = std::shared_ptr<const void>;

/// Until the process ends: nothing says when a caller's graph has replayed for the last time.
void keep(const Kept& needed) {
  static std::mutex mutex;
  static auto* const kept = new std::set<Kept>;
  const std::scoped_lock lock(mutex);
  kept->insert(needed);
}

class CudaSession final : public Session {
 public:
  /// The program's context is current.
  CudaSession(std::shared_ptr<const LoadedProgram> loaded, const SessionOptions& options)
      : loaded_(std::move(loaded)),
        program_(*loaded_->program),
        context_(loaded_->residents.context),
        replays_(options.graph_replay && program_.graph_replay),
        report_(allocate_report(program_)),
        lending_(program_, loaded_->residents.device),
        stopwatch_(stream_.get()),
        sleeper_(options.spin_wait ? nullptr : create_event(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
    CudaSession::set_sizes(typical_values(program_.symbols));
    if (loaded_->residents.has_nvidia_driver) rehearse();
  }

  void set_sizes(SymbolValues values) override {
    if (workspace_ && std::ranges::equal(values, symbols_)) return;
    const size_t schedule = program_.schedule_at(values);
    loaded_->sizes[schedule].evaluate(values, next_values_);
    if (!workspace_ || !workspace_->capacities.hold(*loaded_, schedule, values, next_values_)) {
      Capacities room = workspace_ ? workspace_->capacities : Capacities::at_first(program_);
      if (!room.hold(*loaded_, schedule, values, next_values_)) room.grow(*loaded_, schedule, values, next_values_);
      move_into(std::move(room));
    }
    present_ = schedule;
    symbols_.assign(values.begin(), values.end());
    if (!program_.measured.empty()) symbols_.resize(std::max<size_t>(values.size(), program_.measured.back() + 1));
    values_.swap(next_values_);
    bound().set_sizes(values_);
  }

  [[nodiscard]] SymbolValues sizes() const override { return symbols_; }

  void* input_buffer(size_t index) override { return workspace_->ports.at(index); }
  void* output_buffer(size_t index) override { return workspace_->ports.at(program_.inputs.size() + index); }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    PN_CHECK(bytes <= workspace_->capacities.ports.at(index));
    if (bytes == 0 || data == input_buffer(index)) return;
    const DeviceScope scope(context_);
    auto* to = static_cast<std::byte*>(input_buffer(index));
    if (where == Memory::Host) return copier_->upload(to, static_cast<const std::byte*>(data), bytes, chosen(stream));
    check(cuda_.cuMemcpyDtoDAsync(device_address(to), device_address(data), bytes, chosen(stream)), "receive an input");
  }

  void enqueue(Stream stream) override {
    const DeviceScope scope(context_);
    launch_all(workspace_->ports, stream);
  }

  void enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) override {
    const DeviceScope scope(context_);
    const std::vector<std::byte*>& ports = lending_.choose(inputs, outputs, workspace_->ports, bound().ports());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (ports[i] != inputs[i].data) write_input(i, inputs[i].data, inputs[i].bytes, inputs[i].where, stream);
    }
    launch_all(ports, stream);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].is_updated || ports[i] == inputs[i].data) continue;
      check(cuda_.cuMemcpyDtoDAsync(device_address(inputs[i].data), device_address(ports[i]), inputs[i].bytes,
                                    chosen(stream)),
            "deliver a cache");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      void* data = outputs[i].data;
      if (data != nullptr && ports[inputs.size() + i] != data) read_output(i, data, outputs[i].where, stream);
    }
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    read_output_start(index, data, loaded_->output_bytes[index].at(symbols_), where, stream);
  }

  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    if (bytes == 0 || data == output_buffer(index)) return;
    const DeviceScope scope(context_);
    const auto* from = static_cast<const std::byte*>(output_buffer(index));
    if (where == Memory::Host) return copier_->download(static_cast<std::byte*>(data), from, bytes, chosen(stream));
    check(cuda_.cuMemcpyDtoDAsync(device_address(data), device_address(from), bytes, chosen(stream)),
          "deliver an output");
  }

  void synchronize(Stream stream) override {
    const DeviceScope scope(context_);
    if (sleeper_) {
      check(cuda_.cuEventRecord(sleeper_.get(), chosen(stream)), "run the engine");
      check(cuda_.cuEventSynchronize(sleeper_.get()), "run the engine");
    } else {
      check(cuda_.cuStreamSynchronize(chosen(stream)), "run the engine");
    }
    if (report_) read_report();
  }

  RunTime timed_run() override {
    using Clock = std::chrono::steady_clock;
    const auto since = [](Clock::time_point start) {
      return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    };
    const DeviceScope scope(context_);
    RunTime time;
    stopwatch_.start();
    const auto start = Clock::now();
    enqueue(nullptr);
    time.enqueue = since(start);
    stopwatch_.stop();
    synchronize(nullptr);
    time.call = since(start);
    time.compute = stopwatch_.milliseconds();
    return time;
  }

  [[nodiscard]] std::vector<StepInfo> steps() const override { return program_.schedules[present_].steps; }

  std::vector<double> profiled_run() override {
    const DeviceScope scope(context_);
    bound().move_ports(workspace_->ports);
    bound().send_table(stream_.get());
    std::vector<double> times = bound().profile(stopwatch_, stream_.get());
    synchronize(nullptr);
    return times;
  }

 private:
  [[nodiscard]] CUstream chosen(Stream stream) const {
    return stream != nullptr ? static_cast<CUstream>(stream) : stream_.get();
  }
  BoundSchedule& bound() { return schedules_[present_]; }

  /// A graph's first replay is slow, so each size class has one now, on inputs of zeros, if its buffers fit.
  void rehearse() {
    if (program_.schedules.size() == 1) return;
    for (size_t index = 0; index < schedules_.size(); ++index) {
      const Shape& symbols = program_.schedules[index].rehearsal;
      if (symbols.empty() || program_.schedule_at(symbols) != index) continue;
      loaded_->sizes[index].evaluate(symbols, next_values_);
      if (!workspace_->capacities.hold(*loaded_, index, symbols, next_values_)) continue;
      schedules_[index].set_sizes(next_values_);
      schedules_[index].send_table(stream_.get());
      schedules_[index].launch(stream_.get());
    }
    check(cuda_.cuStreamSynchronize(stream_.get()), "prepare a session");
    if (report_) *reinterpret_cast<Report*>(report_.get()) = {};
    bound().set_sizes(values_);
  }

  /// Changes nothing if it throws.
  void move_into(Capacities room) {
    const DeviceScope scope(context_);
    auto workspace = std::make_unique<Workspace>(program_, std::move(room), stream_.get());
    std::vector<BoundSchedule> schedules;
    schedules.reserve(program_.schedules.size());
    for (const Schedule& schedule : program_.schedules) {
      schedules.emplace_back(program_, schedule, workspace->addresses(*loaded_, schedules.size(), report_.get()),
                             replays_ ? stream_.get() : nullptr);
    }
    check(cuda_.cuStreamSynchronize(stream_.get()), "prepare a session");
    workspace_ = std::move(workspace);
    schedules_ = std::move(schedules);
  }

  void launch_all(const std::vector<std::byte*>& ports, Stream stream) {
    if (stream != nullptr && is_capturing(chosen(stream))) return launch_into_capture(ports, chosen(stream));
    bound().move_ports(ports);
    bound().send_table(chosen(stream));
    bound().launch(chosen(stream));
  }

  /// A caller that is capturing a graph of its own needs our kernels in it. That graph may replay at any time, beside
  /// others and whatever sizes the session has by then, so it gets activations and a table to itself.
  void launch_into_capture(const std::vector<std::byte*>& ports, CUstream stream) {
    Capacities room = Capacities::none(program_);
    for (size_t i = 0; int64_t & bytes : room.buffers[present_])
      bytes = loaded_->sizes[present_].buffer_bytes(i++, values_);
    const Workspace apart(program_, std::move(room), stream_.get());
    Addresses addresses = apart.addresses(*loaded_, present_, report_.get());
    addresses.ports = ports;
    BoundSchedule captured(program_, program_.schedules[present_], std::move(addresses), nullptr);
    captured.set_sizes(values_);
    captured.send_table(stream_.get());
    check(cuda_.cuStreamSynchronize(stream_.get()), "prepare a capture");
    for (const auto& needed :
         std::initializer_list<Kept>{loaded_, workspace_->memory, apart.memory, captured.table(), report_}) {
      keep(needed);
    }
    captured.launch(stream);
  }

  void read_report() {
    const Report report = std::exchange(*reinterpret_cast<Report*>(report_.get()), {});
    const auto* measured = reinterpret_cast<const int64_t*>(report_.get() + sizeof(Report));
    for (const int32_t index : program_.measured) symbols_[index] = measured[index];
    if (report.bad_size != 0) fail("A size that the model computes from its inputs is out of range. Check the inputs.");
    if (report.bad_index != 0) fail("An index is out of range for the tensor that it selects from. Check the inputs.");
  }

  const Driver& cuda_ = driver();
  std::shared_ptr<const LoadedProgram> loaded_;
  const Program& program_;
  CUcontext context_;
  bool replays_;
  std::shared_ptr<HostCopier> copier_ = HostCopier::of(context_);
  Owned<CUstream> stream_ = create_stream();
  Owned<std::byte*> report_;
  std::unique_ptr<Workspace> workspace_;  // Freeing it waits for the work in flight, so it goes before the code.
  Lending lending_;
  Stopwatch stopwatch_;
  Owned<CUevent> sleeper_;  // Null if waits spin.
  std::vector<BoundSchedule> schedules_;
  size_t present_ = 0;
  std::vector<int64_t> symbols_;
  ScheduleSizes::Values values_, next_values_;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(std::shared_ptr<const Program> program, int device)
      : loaded_(std::make_shared<const LoadedProgram>(std::move(program), device)) {}

  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& options) const override {
    const DeviceScope scope(loaded_->residents.context);
    return std::make_unique<CudaSession>(loaded_, options);
  }

 private:
  std::shared_ptr<const LoadedProgram> loaded_;
};

}  // namespace

std::shared_ptr<Executable> load_program(std::shared_ptr<const Program> program, int device) {
  return std::make_shared<CudaExecutable>(std::move(program), device);
}

std::vector<double> time_alone(Program trials, int device) {
  constexpr int kRepeats = 12;
  constexpr uint32_t kSmallNumbers = 0x2e66aa3d;  // Finite and small in every float type.
  const LoadedProgram loaded(std::make_shared<const Program>(std::move(trials)), device);
  const Program& program = *loaded.program;
  const Schedule& schedule = program.schedules[0];
  const DeviceScope scope(loaded.residents.context);
  const Owned<CUstream> stream = create_stream();
  const std::vector<int64_t> symbols = typical_values(program.symbols);
  ScheduleSizes::Values values;
  loaded.sizes[0].evaluate(symbols, values);
  Capacities room = Capacities::none(program);
  room.grow(loaded, 0, symbols, values);
  const Workspace workspace(program, std::move(room), stream.get());
  check(driver().cuMemsetD32Async(device_address(workspace.memory.get()), kSmallNumbers, workspace.total_bytes / 4,
                                  stream.get()),
        "fill its buffers");
  const Owned<std::byte*> report = allocate_report(program);
  BoundSchedule bound(program, schedule, workspace.addresses(loaded, 0, report.get()), nullptr);
  bound.set_sizes(values);
  bound.send_table(stream.get());
  const Stopwatch stopwatch(stream.get());
  std::vector<double> times;
  times.reserve(schedule.launches.size());
  for (const BoundLaunch& launch : bound.launches()) {
    Owned<CUgraphExec> graph;
    try {
      graph = instantiate_graph(chain_of(std::vector(kRepeats, &launch)), stream.get()).executable;
    } catch (const Error& refusal) {
      log::verbose("{}: {}", schedule.steps[times.size()].name, refusal.what());
    }
    times.push_back(graph ? stopwatch.best_of(2, graph.get()) * 1000 / kRepeats : INFINITY);
  }
  return times;
}

}  // namespace pn::cuda
