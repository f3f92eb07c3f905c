// The seam between the compiler and a kind of processor. A build runs
//
//   Backend::optimize -> the choice of precision -> Backend::lower -> Plan
//
// and inference runs Plan::load -> Executable::create_session -> Session::enqueue.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "graph/graph.h"
#include "route/choices.h"

namespace pn {

/// One kernel or library call, as `inspect` and profiles show it.
struct StepInfo {
  std::string name;
  std::string tactic;
  DType type = DType::F32;         // What it multiplies in, or else what it writes.
  std::vector<std::string> nodes;  // The graph nodes that it computes.
  int64_t multiply_adds = 0;
  int64_t bytes = 0;  // Each input, weight and output counted once.
  PN_FIELDS(name, tactic, type, nodes, multiply_adds, bytes)
};

enum class Memory : uint8_t { Host, Device };

/// A cudaStream_t. Null is the session's own stream; CUDA's default stream is its handle 0x1. The CPU ignores it.
using Stream = void*;

/// A whole input or output in the caller's memory.
struct Binding {
  void* data = nullptr;
  size_t bytes = 0;
  Memory where = Memory::Host;
  bool is_updated = false;  // An input that the run writes into. It lies in the back end's memory, and is aligned.
};

/// One inference, in milliseconds.
struct RunTime {
  double enqueue = 0;  // In the call that starts it.
  double compute = 0;  // By the device's clock.
  double call = 0;     // Call plus synchronise, by the host's clock.
};

/// Buffers for one inference at a time. Sessions of one Executable may run on different threads.
class Session {
 public:
  virtual ~Session() = default;

  /// Gives the symbols their values for later runs; they start at their typical ones. The caller has checked them
  /// against their bounds and the graph's conditions. Entries for symbols that the graph measures are ignored. Buffers
  /// may move and lose their contents. Work in flight is not disturbed. Quick: it never plans or compiles.
  virtual void set_sizes(SymbolValues values) = 0;
  /// The same values and, after synchronize(), those that the run measured. An output whose shape holds such a symbol
  /// is read only then, and never bound.
  [[nodiscard]] virtual SymbolValues sizes() const = 0;

  /// Dense and row-major at the present sizes, in the back end's own memory. A run leaves the inputs as they are.
  virtual void* input_buffer(size_t index) = 0;
  virtual void* output_buffer(size_t index) = 0;

  /// These three are ordered on `stream`, and may return before the work is done. A write may fill only the start.
  virtual void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) = 0;
  virtual void enqueue(Stream stream) = 0;
  virtual void read_output(size_t index, void* data, Memory where, Stream stream) = 0;
  /// Only the first `bytes` of it.
  virtual void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) = 0;
  /// Writes the inputs, runs, and reads each output that has `data`. A back end may work on the caller's memory where
  /// it lies, so the session's own buffers may not see this run.
  virtual void enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream);
  /// Waits, and throws if the run failed or met an index out of range.
  virtual void synchronize(Stream stream) = 0;

  /// Runs once on the present inputs, and waits.
  virtual RunTime timed_run() = 0;
  /// The steps that run at the present sizes.
  [[nodiscard]] virtual std::vector<StepInfo> steps() const = 0;
  /// Runs step by step, and gives each step's milliseconds in the order of steps().
  virtual std::vector<double> profiled_run() = 0;
};

struct CacheRooms;

struct SessionOptions {
  bool graph_replay = true;  // False overrides the route.
  bool spin_wait = true;
  /// If set, caches stay there from run to run (flow/caches.h).
  std::shared_ptr<CacheRooms> rooms;
};

/// A plan's weights and code on a device. Thread-safe; its sessions keep it alive.
class Executable {
 public:
  virtual ~Executable() = default;
  [[nodiscard]] virtual std::unique_ptr<Session> create_session(const SessionOptions& options) const = 0;
};

/// A compiled graph in host memory. Immutable.
class Plan {
 public:
  virtual ~Plan() = default;

  /// These three are at the typical sizes.
  [[nodiscard]] virtual const std::vector<StepInfo>& steps() const = 0;
  [[nodiscard]] virtual int64_t weight_bytes() const = 0;
  [[nodiscard]] virtual int64_t activation_bytes() const = 0;
  /// Which of its sets of kernels runs at these values. Larger sizes never go back to an earlier class.
  [[nodiscard]] virtual int size_class(SymbolValues /*values*/) const { return 0; }
  /// Equal for two plans of one model only if they are the same plan. Cheap: the tuner asks on every trial.
  [[nodiscard]] virtual std::string fingerprint() const = 0;

  /// Starts with the back end's own format version. The same graph and route give the same bytes.
  virtual void write(Writer& writer) const = 0;
  /// Throws Error if the device is missing or cannot run this plan.
  [[nodiscard]] virtual std::shared_ptr<Executable> load(int device) const = 0;
};

struct Target {
  std::string architecture;  // What a plan needs: "sm_90", "avx2".
  std::string device_name;   // What it was tuned on.
  /// The storage types below FP32 that its matrix units multiply in.
  std::vector<DType> fast_types;
  PN_FIELDS(architecture, device_name, fast_types)
};

struct BackendOptions {
  int device = 0;
  std::string architecture;  // Empty: that of the device. Naming one lets a machine without it build plans.
  bool allow_tf32 = true;
};

/// A plan whose kernels may still be compiling. Its back end must outlive it.
struct PendingPlan {
  std::function<std::shared_ptr<const Plan>()> wait;  // At most once.
  std::function<bool()> is_ready = [] { return true; };
};

/// Compiles for one target. Keep it for all the builds of a model: it caches kernels and packed weights.
class Backend {
 public:
  virtual ~Backend() = default;

  /// "cuda" or "cpu".
  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual const Target& target() const = 0;
  /// False when building for a device that this machine lacks.
  [[nodiscard]] virtual bool can_run() const { return true; }
  /// Those of the target's types that this particular device multiplies in more slowly than in FP32.
  [[nodiscard]] virtual std::vector<DType> slow_types() const { return {}; }

  /// Runs this back end's list of passes.
  virtual void optimize(Graph& graph, Choices& choices) = 0;
  /// Whether a run can go on past this node without the host. The engine cuts the graph at any other.
  [[nodiscard]] virtual bool measures(const op::Measure& /*measure*/) const { return false; }
  /// Takes any valid graph, optimised or not, that holds no region and only such measures. Its symbols may have any
  /// indices, and need not all appear in its inputs. The plan serves every value within their bounds.
  virtual std::shared_ptr<const Plan> lower(const Graph& graph, Choices& choices) = 0;

  /// As lower(), with any kernels compiling in the background until the plan is asked for. A GPU's back end lets
  /// several threads lower at once, beside one that calls advise().
  virtual PendingPlan begin_lowering(const Graph& graph, Choices& choices) {
    return {[plan = lower(graph, choices)] { return plan; }};
  }
  /// Ranks the sites that lower() meets, and may spend about `seconds` timing layers alone to do so.
  virtual Advice advise(const Graph& graph, Choices choices, double /*seconds*/) {
    lower(graph, choices);
    return {.sites = choices.sites()};
  }

  /// Machine code with which a back end of this target lowers any graph without a compiler, for an engine to store.
  /// Empty if it never needs one.
  virtual std::string general_code() { return {}; }
  /// From now on lower() keeps to that code.
  virtual void use_general_code(std::string_view /*code*/) {}
};

/// What a back end registers, as a constant in one of its files.
struct BackendEntry {
  std::string_view name;
  /// Empty if this machine can run it, else the reason why not and the remedy.
  std::string (*unavailable)();
  std::unique_ptr<Backend> (*create)(const BackendOptions& options);
  /// Needs no device.
  std::shared_ptr<const Plan> (*read_plan)(Reader& reader);
  /// Whether this machine has such a device, usable or not.
  bool (*has_device)() = [] { return true; };
};

struct RegisterBackend {
  explicit RegisterBackend(const BackendEntry& entry);
};

const std::vector<BackendEntry>& registered_backends();
/// Throws Error for an unknown name.
const BackendEntry& find_backend(std::string_view name);

}  // namespace pn
