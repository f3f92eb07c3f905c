// What a graph is lowered to: a list of steps over strided views of numbered buffers.
#pragma once

#include <span>

#include "backend/backend.h"
#include "cpu/kernels/kernels.h"
#include "cpu/runtime/team.h"
#include "graph/view.h"

namespace pn::cpu {

/// How an operand's elements are stored.
struct Format {
  DType type = DType::F32;
  bool quantized = false;
  float scale = 1;
  int32_t zero_point = 0;

  /// For a value with at most one scale.
  static Format of(const Value& value);
  /// Whether it holds real numbers in a type that the kernels read and write.
  [[nodiscard]] bool is_real() const;
  /// For a real format, or for one-byte integers and truth values.
  [[nodiscard]] Encoding encoding() const {
    const Storage storage = type == DType::F32    ? Storage::F32
                            : type == DType::BF16 ? Storage::BF16
                            : type == DType::F16  ? Storage::F16
                            : type == DType::I8   ? Storage::I8
                                                  : Storage::U8;
    return {storage, scale, static_cast<float>(zero_point)};
  }
  [[nodiscard]] int64_t bytes() const { return type == DType::F32 ? 4 : size_of(type); }
  bool operator==(const Format&) const = default;
};

struct Operand {
  int32_t buffer = kNone;
  View view;
  Format format;

  explicit operator bool() const { return buffer != kNone; }
  [[nodiscard]] Operand with(View other) const { return {buffer, std::move(other), format}; }
  [[nodiscard]] int64_t extent(size_t axis) const { return view.shape[axis]; }
  [[nodiscard]] int64_t stride(size_t axis) const { return view.strides[axis]; }
  [[nodiscard]] int64_t count() const { return element_count(view.shape); }
};

struct Buffer {
  int64_t bytes = 0;
  std::optional<Tensor> constant;
  int64_t first_step = -1, last_step = -1;  // That touch it during a run.
  int64_t offset = 0;                       // In the arena.
};

/// What one thread has to itself while it works on a step.
struct alignas(128) Worker {
  std::byte* scratch = nullptr;
  int64_t holds = -1;  // The step's own note of what `scratch` holds. Each parallel loop starts with -1.
};

/// The memory and threads that a step runs on.
struct Frame {
  const Kernels& kernels;
  Team& team;
  std::span<std::byte* const> buffers;
  std::span<Worker> workers;

  [[nodiscard]] std::byte* address(const Operand& operand, int64_t offset = 0) const {
    return buffers[operand.buffer] + (operand.view.offset + offset) * operand.format.bytes();
  }
  [[nodiscard]] Matrix matrix(const Operand& operand, int64_t offset, int64_t row_stride, int64_t column_stride) const {
    return {address(operand, offset), row_stride, column_stride, operand.format.encoding()};
  }

  /// Calls body(task, worker) for each task. The body must not throw.
  template <class Body>
  void parallel(int64_t tasks, const Body& body) const {
    const auto call = [&](int64_t task, int member, bool first) {
      if (first) workers[member].holds = -1;
      body(task, workers[member]);
    };
    const Team::Task erased = [](const void* context, int64_t task, int member, bool first) noexcept {
      (*static_cast<const decltype(call)*>(context))(task, member, first);
    };
    team.run(tasks, erased, &call);
  }
};

/// A step's constants in their fast layout.
struct Packing {
  int64_t bytes = 0;
  std::vector<Operand> sources;  // Unset ones are skipped.
  std::string recipe;            // Equal recipes make equal bytes of equal sources. Empty: never shared.
};

/// Making a step is cheap and touches no weights, since most lowerings are never run.
class Step {
 public:
  virtual ~Step() = default;

  /// For each worker.
  [[nodiscard]] virtual int64_t scratch_bytes() const { return 0; }
  [[nodiscard]] virtual Packing packing() const { return {}; }
  /// Fills zeroed memory, when only constants have addresses. Skipped if another step has packed the same.
  virtual void pack(const Frame& /*frame*/, std::byte* /*packed*/) const {}
  /// Called once before any run. `packed` outlives the step.
  virtual void prepare(const std::byte* /*packed*/) {}
  /// May run for several sessions at once. Allocates nothing, unless its tactic is "reference".
  virtual void run(const Frame& frame) const = 0;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<int32_t> inputs, outputs;  // Buffers.
  std::vector<std::unique_ptr<Step>> steps;
  std::vector<StepInfo> infos;
  int64_t arena_bytes = 0;
  int threads = 1;
};

/// Packs the weights, and keeps only those constants that runs read.
std::shared_ptr<Executable> make_executable(Program program, const Kernels& kernels);

}  // namespace pn::cpu
