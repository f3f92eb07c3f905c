#include "cuda/runtime/session.h"

#include <chrono>
#include <cmath>
#include <set>
#include <utility>

#include "base/log.h"
#include "cuda/runtime/host_copier.h"
#include "cuda/runtime/launches.h"
#include "cuda/runtime/lending.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

/// Profiling by prefixes takes quadratic time and memory.
constexpr size_t kMostPrefixes = 400;

struct LoadedProgram {
  std::shared_ptr<const Program> program;
  Residents residents;
};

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
        buffers_(program_, stream_.get()),
        lending_(program_, loaded_->residents.device),
        stopwatch_(stream_.get()),
        sleeper_(options.spin_wait ? nullptr : create_event(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
    launches_.reserve(program_.launches.size());
    for (const Launch& launch : program_.launches) {
      launches_.emplace_back(launch, program_.kernels[launch.kernel], loaded_->residents, buffers_);
    }
    if (options.graph_replay && program_.graph_replay && !launches_.empty()) build_graph();
    check(cuda_.cuStreamSynchronize(stream_.get()), "prepare a session");
  }

  void* input_buffer(size_t index) override { return buffers_.own_ports.at(index); }
  void* output_buffer(size_t index) override { return buffers_.own_ports.at(buffers_.input_count + index); }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    PN_CHECK(bytes <= program_.inputs.at(index).bytes());
    if (bytes == 0 || data == input_buffer(index)) return;
    const DeviceScope scope(context_);
    auto* to = static_cast<std::byte*>(input_buffer(index));
    if (where == Memory::Host) return copier_->upload(to, static_cast<const std::byte*>(data), bytes, chosen(stream));
    check(cuda_.cuMemcpyDtoDAsync(device_address(to), device_address(data), bytes, chosen(stream)), "receive an input");
  }

  void enqueue(Stream stream) override {
    const DeviceScope scope(context_);
    move_ports(buffers_.own_ports);
    launch_all(stream);
  }

  void enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) override {
    const DeviceScope scope(context_);
    const std::vector<std::byte*>& ports = lending_.choose(inputs, outputs, buffers_);
    move_ports(ports);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (ports[i] != inputs[i].data) write_input(i, inputs[i].data, inputs[i].bytes, inputs[i].where, stream);
    }
    launch_all(stream);
    for (size_t i = 0; i < outputs.size(); ++i) {
      void* data = outputs[i].data;
      if (data != nullptr && ports[inputs.size() + i] != data) read_output(i, data, outputs[i].where, stream);
    }
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    read_output_start(index, data, program_.outputs.at(index).bytes(), where, stream);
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
    if (buffers_.fault && std::exchange(*buffers_.fault, 0) != 0) {
      fail("An index is out of range for the tensor that it selects from. Check the inputs.");
    }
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

  std::vector<double> profiled_run() override {
    const DeviceScope scope(context_);
    move_ports(buffers_.own_ports);
    std::vector<double> times = replay_ && launches_.size() <= kMostPrefixes ? time_prefixes() : time_each_launch();
    synchronize(nullptr);
    return times;
  }

 private:
  [[nodiscard]] CUstream chosen(Stream stream) const {
    return stream != nullptr ? static_cast<CUstream>(stream) : stream_.get();
  }

  void move_ports(const std::vector<std::byte*>& ports) try {
    if (ports == buffers_.ports) return;
    buffers_.ports = ports;
    for (const int32_t index : lending_.launches()) {
      if (!launches_[index].follow(loaded_->residents, buffers_) || !replay_) continue;
      const CUresult result = launches_[index].update(replay_->executable.get(), replay_->nodes[index]);
      if (result != CUDA_SUCCESS) give_up_graph(fmt::format("The GPU could not update it: {}.", describe(result)));
    }
  } catch (const Error&) {
    // Some launches have moved and some have not, so the next run must visit them all.
    std::ranges::fill(buffers_.ports, nullptr);
    replay_.reset();
    throw;
  }

  void launch_all(Stream stream) {
    // A caller that is capturing a graph of its own needs our kernels in it.
    if (stream != nullptr && is_capturing(chosen(stream))) {
      for (const auto& needed : std::initializer_list<Kept>{loaded_, buffers_.arena, buffers_.fault}) keep(needed);
    } else if (replay_) {
      const CUresult result = cuda_.cuGraphLaunch(replay_->executable.get(), chosen(stream));
      if (result == CUDA_SUCCESS) return;
      give_up_graph(fmt::format("The GPU could not start the graph: {}.", describe(result)));
    }
    for (const BoundLaunch& launch : launches_) launch.start(chosen(stream));
  }

  void build_graph() {
    std::vector<GraphNode> nodes;
    nodes.reserve(launches_.size());
    for (size_t i = 0; i < launches_.size(); ++i) nodes.push_back({&launches_[i], program_.launches[i].after});
    drop_implied_dependencies(nodes);
    try {
      replay_ = instantiate_graph(nodes, stream_.get());
    } catch (const Error& refusal) {
      give_up_graph(refusal.what());
    }
  }

  void give_up_graph(std::string_view reason) {
    log::warning("CUDA graph replay is off, so kernels are launched one by one, which is slower. {}", reason);
    replay_.reset();
  }

  /// An event between two kernels costs more than a small kernel and stops them overlapping. So a step's time is what
  /// it adds to a graph of the steps before it.
  std::vector<double> time_prefixes() {
    std::vector<const BoundLaunch*> prefix;
    std::vector<double> times;
    double before = 0;
    for (const BoundLaunch& launch : launches_) {
      prefix.push_back(&launch);
      if (prefixes_.size() < prefix.size()) prefixes_.push_back(instantiate_graph(chain_of(prefix), stream_.get()));
      const double total = std::max(before, stopwatch_.best_of(2, prefixes_[prefix.size() - 1].executable.get()));
      times.push_back(total - std::exchange(before, total));
    }
    return times;
  }

  std::vector<double> time_each_launch() {
    std::vector<double> times;
    times.reserve(launches_.size());
    for (const BoundLaunch& launch : launches_) {
      stopwatch_.start();
      launch.start(stream_.get());
      stopwatch_.stop();
      times.push_back(stopwatch_.milliseconds());
    }
    return times;
  }

  const Driver& cuda_ = driver();
  std::shared_ptr<const LoadedProgram> loaded_;
  const Program& program_;
  CUcontext context_;
  std::shared_ptr<HostCopier> copier_ = HostCopier::of(context_);
  Owned<CUstream> stream_ = create_stream();
  Buffers buffers_;  // Freeing them waits for the work in flight, so they go before the code that it runs.
  Lending lending_;
  Stopwatch stopwatch_;
  Owned<CUevent> sleeper_;  // Null if waits spin.
  std::vector<BoundLaunch> launches_;
  std::optional<Replay> replay_;
  std::vector<Replay> prefixes_;
};

class CudaExecutable final : public Executable {
 public:
  explicit CudaExecutable(LoadedProgram loaded) : loaded_(std::make_shared<const LoadedProgram>(std::move(loaded))) {}

  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& options) const override {
    const DeviceScope scope(loaded_->residents.context);
    return std::make_unique<CudaSession>(loaded_, options);
  }

 private:
  std::shared_ptr<const LoadedProgram> loaded_;
};

}  // namespace

std::shared_ptr<Executable> load_program(std::shared_ptr<const Program> program, int device) {
  Residents residents = make_resident(*program, device);
  return std::make_shared<CudaExecutable>(LoadedProgram{std::move(program), std::move(residents)});
}

std::vector<double> time_alone(const Program& program, int device) {
  constexpr int kRepeats = 12;
  constexpr uint32_t kSmallNumbers = 0x2e66aa3d;  // Finite and small in every float type.
  const Residents residents = make_resident(program, device);
  const DeviceScope scope(residents.context);
  const Owned<CUstream> stream = create_stream();
  const Buffers buffers(program, stream.get());
  check(driver().cuMemsetD32Async(device_address(buffers.arena.get()), kSmallNumbers, buffers.total_bytes / 4,
                                  stream.get()),
        "fill its buffers");
  const Stopwatch stopwatch(stream.get());
  std::vector<double> times;
  times.reserve(program.launches.size());
  for (const Launch& launch : program.launches) {
    Owned<CUgraphExec> graph;
    try {
      const BoundLaunch bound(launch, program.kernels[launch.kernel], residents, buffers);
      graph = instantiate_graph(chain_of(std::vector(kRepeats, &bound)), stream.get()).executable;
    } catch (const Error& refusal) {
      log::verbose("{}: {}", program.kernels[launch.kernel].entry, refusal.what());
    }
    times.push_back(graph ? stopwatch.best_of(2, graph.get()) * 1000 / kRepeats : INFINITY);
  }
  return times;
}

}  // namespace pn::cuda
