// The general kernels take shapes, strides and types at run time, so a fixed set of them computes any graph. A
// dynamic engine stores them, and needs no compiler for the shapes that it holds no plan for.
#pragma once

#include "cuda/runtime/device.h"
#include "cuda/runtime/program.h"

namespace pn::cuda::any_shape {

enum class KernelId : uint8_t {
  MapFloats,
  MapAny,
  Fold,
  SharedRows,
  Lines,
  TopK,
  RankAll,
  Suppress,
  SmallF16,
  LargeF16,
  SmallBF16,  // From here on they need sm_80.
  LargeBF16,
  SmallTF32,
  LargeTF32,
};

struct KernelShape {
  int64_t threads = 128;
  int64_t tile = 0, stages = 0;  // Of a product.
};

KernelShape shape_of(KernelId id);
/// Not yet compiled.
const Kernel& kernel_of(KernelId id);
std::vector<Kernel> all_kernels(const DeviceFacts& device);

/// Whether MapFloats and the products' epilogues know the function.
bool is_common(Fn function);

/// `kernels` must be compiled.
std::string write_kernels(const std::vector<Kernel>& kernels);
/// None if they are of another version, which leaves the back end to compile its own.
std::vector<Kernel> read_kernels(std::string_view bytes);

}  // namespace pn::cuda::any_shape
