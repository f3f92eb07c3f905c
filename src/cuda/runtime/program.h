// What lowering hands to the CUDA runtime, and what an engine file stores: kernels, constants and a graph of launches.
#pragma once

#include "backend/backend.h"
#include "cuda/runtime/packing/recipe.h"

namespace pn::cuda {

/// A device address. Every buffer starts on a 256-byte boundary, and may be read up to the next one.
struct Pointer {
  enum class Space : uint8_t {
    Arena,     // Schedule::buffers[index], among the session's activations; holds rubbish at first.
    Constant,  // Program::constants[index]
    Input,
    Output,
    Report,  // A Report, which the host sees.
    Words,   // Schedule::words, at the present sizes.
    Number,  // No address: the kernel takes the 32 bits of `offset`.
  };
  Space space = Space::Arena;
  int32_t index = 0;
  Size offset;  // In bytes. Open only in a tensor map.

  [[nodiscard]] bool is_port() const { return space == Space::Input || space == Space::Output; }
  bool operator==(const Pointer&) const = default;
  PN_FIELDS(space, index, offset)
};

/// What a run tells the host: this, and then an int64 for each symbol, which a kernel fills in if it measures it.
struct Report {
  uint32_t bad_index = 0, bad_size = 0;  // A kernel sets one to 1 on meeting such a value.
};

/// An int32 that kernels read from device memory: a size, or a part of the way to divide by it (kernels/sizes.cuh).
struct SizeWord {
  enum class Form : uint8_t { Value, Magic, Shift };
  Size size;
  Form form = Form::Value;
  bool operator==(const SizeWord&) const = default;
  PN_FIELDS(size, form)
};

/// The recipe for a CUtensorMap. Axes are innermost first; reads outside give zeros.
struct TensorMap {
  Pointer base;
  int32_t element_bytes = 2;  // Elements of 4 bytes are floats, and are rounded to TF32 on the way.
  Sizes extents;
  Sizes byte_strides;  // Of every axis but the first.
  Shape box;
  Shape element_strides;
  int32_t swizzle_bytes = 0;  // 0, 32, 64 or 128.
  /// If not empty, it is an im2col map whose box is {channels, pixels}. These move the first and the last position of
  /// a filter's corner on each spatial axis.
  Shape lower_corner, upper_corner;

  /// A fixed one is passed by value. Any other lies in device memory, and the kernel takes its address.
  [[nodiscard]] bool is_fixed() const {
    return base.offset.is_number() && extents.are_numbers() && byte_strides.are_numbers();
  }
  PN_FIELDS(base, element_bytes, extents, byte_strides, box, element_strides, swizzle_bytes, lower_corner, upper_corner)
};

using Argument = std::variant<Pointer, TensorMap>;

/// The address that an argument holds, or that its tensor map starts at.
template <class AnyArgument>
auto& pointer_in(AnyArgument& argument) {
  auto* map = std::get_if<TensorMap>(&argument);
  return map != nullptr ? map->base : std::get<Pointer>(argument);
}

/// result = relu(input * weights + bias + addend), by cuBLASLt or cuDNN. Its launch's arguments are the input, the
/// weights [channels, taps, depth], the bias, the addend, the result and a workspace. Channels are innermost.
struct LibraryCall {
  enum class Library : uint8_t { CublasLt, Cudnn };
  static constexpr int64_t kWorkspaceBytes = 16 << 20;

  Library library = Library::CublasLt;
  DType type = DType::F16;       // Of every tensor. FP32 multiplies in TF32.
  Shape input, weights, result;  // As a two-dimensional convolution's.
  op::Window window;
  Shape row_strides;  // Of the input, the addend and the result. cuDNN's tensors are dense.
  bool has_addend = false, has_relu = false;
  int32_t choice = 0;  // Among the algorithms that cuBLASLt proposes.
  PN_FIELDS(library, type, input, weights, result, window, row_strides, has_addend, has_relu, choice)
};

/// One translation unit with one `extern "C" __global__` function, or else a call.
struct Kernel {
  std::string entry;
  std::string source;  // Includes headers as "kernels/name.cuh". Not stored.
  std::string key;     // The hash of all that decides the machine code.
  std::shared_ptr<const std::string> cubin;
  std::optional<LibraryCall> call;  // Then `source` only tells it from others, and the code is empty.

  void write(Writer& writer) const { writer(entry, key, call, MachineCode{cubin}); }
  static Kernel read(Reader& reader) {
    Kernel kernel;
    reader(kernel.entry, kernel.key, kernel.call);
    kernel.cubin = reader.read<MachineCode>().bytes;
    Reader::require(kernel.cubin != nullptr);
    return kernel;
  }
};

struct Launch {
  int32_t kernel = 0;
  std::array<uint32_t, 3> grid{1, 1, 1};
  std::array<uint32_t, 3> cluster{1, 1, 1};
  uint32_t threads = 1;
  uint32_t shared_bytes = 0;  // Dynamic shared memory.
  std::vector<Argument> arguments;
  std::vector<int32_t> after;  // The earlier launches that it waits for.
  /// Programmatic dependent launch: it may start early, and calls wait_for_producers() before touching activations.
  bool starts_early = false;
  PN_FIELDS(kernel, grid, cluster, threads, shared_bytes, arguments, after, starts_early)
};

/// Activations that lie together. It starts where the last of `below` ends.
struct ArenaBuffer {
  Size bytes;
  std::vector<int32_t> below;  // Earlier ones that may be alive at the same time.
  PN_FIELDS(bytes, below)
};

/// The launches of one size class. None of its sizes mentions a symbol that the run measures.
struct Schedule {
  int64_t most_work = INT64_MAX;
  std::vector<ArenaBuffer> buffers;
  std::vector<Launch> launches;  // Running them one by one, in this order, is always correct.
  std::vector<StepInfo> steps;   // One for each launch.
  std::vector<SizeWord> words;
  Sizes counts;     // Of tensors that, somewhere in the range, may have more than kMostIndexed elements.
  Shape rehearsal;  // Symbol values at which it does little. Empty if it is the only one.
  PN_FIELDS(most_work, buffers, launches, steps, words, counts, rehearsal)
};

/// Kernels index with 32 bits.
inline constexpr int64_t kMostIndexed = (int64_t{1} << 31) - 4096;

struct Program {
  std::string architecture;  // "sm_90"
  std::vector<SizedPort> inputs, outputs;
  std::vector<Kernel> kernels;
  std::vector<Tensor> constants;
  std::vector<std::pair<int32_t, Recipe>> recipes;  // Of the constants that are left empty, in their order.
  std::vector<Schedule> schedules;                  // By rising work. They share kernels and constants.
  bool graph_replay = true;
  /// Every kernel gives up L1 cache for shared memory. Kernels that split the two alike can share a multiprocessor.
  bool most_shared_memory = false;
  Size work;  // Picks the schedule.
  std::vector<Symbol> symbols;
  std::vector<int32_t> measured;  // The indices of those that the run measures.
  Sizes port_bytes;               // The most that each input and then each output takes, whatever is measured.
  PN_FIELDS(architecture, inputs, outputs, kernels, constants, recipes, schedules, graph_replay, most_shared_memory,
            work, symbols, measured, port_bytes)

  [[nodiscard]] int64_t constant_bytes(size_t index) const;
  [[nodiscard]] size_t schedule_at(SymbolValues values) const;
  [[nodiscard]] const Schedule& typical_schedule() const;
};

/// Where each buffer starts if they have these sizes, and lastly where the arena ends.
Shape arena_offsets(const std::vector<ArenaBuffer>& buffers, const Shape& bytes);
inline constexpr int64_t kBufferAlignment = 256;
/// What a buffer of this size takes up.
inline int64_t padded_bytes(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kBufferAlignment); }

}  // namespace pn::cuda
