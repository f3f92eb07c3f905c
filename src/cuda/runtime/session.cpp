#include "cuda/runtime/session.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "base/log.h"
#include "cuda/runtime/launches.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

/// Profiling by prefixes takes quadratic time and memory.
constexpr size_t kMostPrefixes = 400;

struct LoadedProgram {
  std::shared_ptr<const Program> program;
  Residents residents;
};

class CudaSession final : public Session {
 public:
  /// The program's context is current.
  CudaSession(std::shared_ptr<const LoadedProgram> loaded, const SessionOptions& options)
      : loaded_(std::move(loaded)),
        program_(*loaded_->program),
        context_(loaded_->residents.context),
        buffers_(program_, stream_.get()),
        stopwatch_(stream_.get()),
        sleeper_(options.spin_wait ? nullptr : create_event(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
    launches_.reserve(program_.launches.size());
    for (const Launch& launch : program_.launches) {
      launches_.emplace_back(launch, program_.kernels[launch.kernel], loaded_->residents, buffers_);
    }
    if (options.graph_replay && program_.graph_replay && !launches_.empty()) build_graph();
    check(cuda_.cuStreamSynchronize(stream_.get()), "prepare a session");
  }

  void* input_buffer(size_t index) override { return buffers_.inputs.at(index); }
  void* output_buffer(size_t index) override { return buffers_.outputs.at(index); }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    PN_CHECK(bytes <= program_.inputs.at(index).bytes());
    if (bytes == 0 || data == input_buffer(index)) return;
    const DeviceScope scope(context_);
    const CUdeviceptr to = device_address(input_buffer(index));
    check(where == Memory::Host ? cuda_.cuMemcpyHtoDAsync(to, data, bytes, chosen(stream))
                                : cuda_.cuMemcpyDtoDAsync(to, device_address(data), bytes, chosen(stream)),
          "receive an input");
  }

  void enqueue(Stream stream) override {
    const DeviceScope scope(context_);
    if (graph_ && !is_capturing(stream)) {
      const CUresult result = cuda_.cuGraphLaunch(graph_.get(), chosen(stream));
      if (result == CUDA_SUCCESS) return;
      give_up_graph(fmt::format("The GPU could not start the graph: {}.", describe(result)));
    }
    for (const BoundLaunch& launch : launches_) launch.start(chosen(stream));
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    read_output_start(index, data, program_.outputs.at(index).bytes(), where, stream);
  }

  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    if (bytes == 0 || data == output_buffer(index)) return;
    const DeviceScope scope(context_);
    const CUdeviceptr from = device_address(output_buffer(index));
    check(where == Memory::Host ? cuda_.cuMemcpyDtoHAsync(data, from, bytes, chosen(stream))
                                : cuda_.cuMemcpyDtoDAsync(device_address(data), from, bytes, chosen(stream)),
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
    std::vector<double> times = graph_ && launches_.size() <= kMostPrefixes ? time_prefixes() : time_each_launch();
    synchronize(nullptr);
    return times;
  }

 private:
  [[nodiscard]] CUstream chosen(Stream stream) const {
    return stream != nullptr ? static_cast<CUstream>(stream) : stream_.get();
  }

  /// A caller that is capturing a graph of its own needs our kernels in it.
  [[nodiscard]] bool is_capturing(Stream stream) const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream != nullptr) cuda_.cuStreamIsCapturing(chosen(stream), &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void build_graph() {
    std::vector<GraphNode> nodes;
    nodes.reserve(launches_.size());
    for (size_t i = 0; i < launches_.size(); ++i) nodes.push_back({&launches_[i], program_.launches[i].after});
    drop_implied_dependencies(nodes);
    try {
      graph_ = instantiate_graph(nodes, stream_.get());
    } catch (const Error& refusal) {
      give_up_graph(refusal.what());
    }
  }

  void give_up_graph(std::string_view reason) {
    log::warning("CUDA graph replay is off, so kernels are launched one by one, which is slower. {}", reason);
    graph_.reset();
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
      const double total = std::max(before, stopwatch_.best_of(2, prefixes_[prefix.size() - 1].get()));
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
  Owned<CUstream> stream_ = create_stream();
  Buffers buffers_;  // Freeing them waits for the work in flight, so they go before the code that it runs.
  Stopwatch stopwatch_;
  Owned<CUevent> sleeper_;  // Null if waits spin.
  std::vector<BoundLaunch> launches_;
  Owned<CUgraphExec> graph_;
  std::vector<Owned<CUgraphExec>> prefixes_;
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
      graph = instantiate_graph(chain_of(std::vector(kRepeats, &bound)), stream.get());
    } catch (const Error& refusal) {
      log::verbose("{}: {}", program.kernels[launch.kernel].entry, refusal.what());
    }
    times.push_back(graph ? stopwatch.best_of(2, graph.get()) * 1000 / kRepeats : INFINITY);
  }
  return times;
}

}  // namespace pn::cuda
