// What lowering hands to the CUDA runtime, and what an engine file stores: kernels, constants and a graph of launches.
#pragma once

#include "backend/backend.h"

namespace pn::cuda {

/// A device address. Every buffer starts on a 256-byte boundary, and may be read up to the next one.
struct Pointer {
  enum class Space : uint8_t {
    Arena,     // The session's activations; holds rubbish at first.
    Constant,  // Program::constants[index]
    Input,
    Output,
    Fault,  // A uint32 that the host sees. A kernel sets it to 1 on meeting an index out of range.
  };
  Space space = Space::Arena;
  int32_t index = 0;
  int64_t offset = 0;  // In bytes.

  bool operator==(const Pointer&) const = default;
  PN_FIELDS(space, index, offset)
};

/// The recipe for a CUtensorMap, passed by value. Axes are innermost first; reads outside give zeros.
struct TensorMap {
  Pointer base;
  int32_t element_bytes = 2;  // Elements of 4 bytes are floats, and are rounded to TF32 on the way.
  Shape extents;
  Shape byte_strides;  // Of every axis but the first.
  Shape box;
  Shape element_strides;
  int32_t swizzle_bytes = 0;  // 0, 32, 64 or 128.
  /// If not empty, it is an im2col map whose box is {channels, pixels}. These move the first and the last position of
  /// a filter's corner on each spatial axis.
  Shape lower_corner, upper_corner;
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

  void write(Writer& writer) const { writer(entry, key, call, *cubin); }
  static Kernel read(Reader& reader) {
    Kernel kernel;
    reader(kernel.entry, kernel.key, kernel.call);
    kernel.cubin = std::make_shared<const std::string>(reader.read<std::string>());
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

struct Program {
  std::string architecture;  // "sm_90"
  std::vector<Port> inputs, outputs;
  std::vector<Kernel> kernels;
  std::vector<Tensor> constants;
  int64_t arena_bytes = 0;
  std::vector<Launch> launches;  // Running them one by one, in this order, is always correct.
  std::vector<StepInfo> steps;   // One for each launch.
  bool graph_replay = true;
  /// Every kernel gives up L1 cache for shared memory. Kernels that split the two alike can share a multiprocessor.
  bool most_shared_memory = false;
  PN_FIELDS(architecture, inputs, outputs, kernels, constants, arena_bytes, launches, steps, graph_replay,
            most_shared_memory)
};

}  // namespace pn::cuda
