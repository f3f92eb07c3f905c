// What a graph is lowered to: a list of steps over strided views of numbered buffers.
#pragma once

#include <functional>
#include <span>

#include "backend/backend.h"
#include "base/team.h"
#include "cpu/runtime/arena.h"

namespace pn::cpu {

struct Buffer {
  Size bytes;
  std::optional<Tensor> constant;
  std::function<Tensor(const Tensor&)> decode;  // If set, steps read what this makes of the constant.
  int64_t first_step = -1, last_step = -1;      // That touch it during a run.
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

  [[nodiscard]] std::byte* address(const Array& operand, int64_t offset = 0) const {
    return buffers[operand.buffer] + (operand.offset() + offset) * operand.format.bytes();
  }
  template <class Element>
  [[nodiscard]] Element* elements(const Array& operand, int64_t offset = 0) const {
    return reinterpret_cast<Element*>(address(operand, offset));
  }
  [[nodiscard]] Matrix matrix(const Array& operand, int64_t offset, int64_t row_stride, int64_t column_stride) const {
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
  std::vector<Array> sources;  // All that pack() reads. Unset ones are skipped.
  std::string recipe;          // Equal recipes make equal bytes of equal sources. Empty: never shared.
};

/// Making a step is cheap and touches no weights, since most lowerings are never run. A program's own steps only pack;
/// each session binds and runs copies of them.
class Step {
 public:
  virtual ~Step() = default;

  [[nodiscard]] virtual Packing packing() const { return {}; }
  /// Fills zeroed memory, when only constants have addresses. Skipped if another step has packed the same.
  virtual void pack(const Frame& /*frame*/, std::byte* /*packed*/) const {}

  [[nodiscard]] virtual std::unique_ptr<Step> copy() const = 0;
  /// Called once on a copy. `packed` outlives it.
  virtual void prepare(const std::byte* /*packed*/) {}
  /// Takes up new sizes and chooses its blocking for them, in a fraction of a microsecond. False if there is then
  /// nothing to do, and the next two are not called.
  virtual bool bind(const Fit& fit) = 0;
  /// For each worker.
  [[nodiscard]] virtual int64_t scratch_bytes() const { return 0; }
  /// Allocates nothing, unless its tactic is "reference" or "onednn".
  virtual void run(const Frame& frame) const = 0;
};

template <class Derived>
class CopyableStep : public Step {
 public:
  [[nodiscard]] std::unique_ptr<Step> copy() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }
};

/// A StepInfo for any sizes.
struct StepReport {
  StepInfo info;  // With only the packed weights' bytes.
  Size multiply_adds;
  std::vector<std::pair<int32_t, Size>> traffic;  // Buffers, and the bytes of the operands in them.
};

enum class CoreShare : uint8_t { All, Half, One };

struct Program {
  std::vector<Symbol> symbols;
  SizeTable table;
  std::vector<Buffer> buffers;
  std::vector<int32_t> inputs, outputs;  // Buffers.
  std::vector<std::shared_ptr<const Step>> steps;
  std::vector<StepReport> reports;
  Arena arena;
  CoreShare cores = CoreShare::All;

  /// For the cores that the process may use now.
  [[nodiscard]] int threads() const;
  /// By buffer; null for the others.
  [[nodiscard]] std::vector<std::byte*> constant_addresses() const;
  [[nodiscard]] std::vector<StepInfo> infos_at(SymbolValues values) const;
  [[nodiscard]] int64_t arena_bytes_at(SymbolValues values) const;
};

/// Packs the weights, and keeps only those constants that runs read.
std::shared_ptr<Executable> make_executable(Program program, const Kernels& kernels);

}  // namespace pn::cpu
