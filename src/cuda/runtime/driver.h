// The CUDA driver, loaded at run time so that one binary also runs where there is none.
#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

// Newer headers rename this to a version that drivers have only from 12.8 on.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop);

// Every driver from CUDA 12.0 on has these.
// clang-format off
#define PN_DRIVER_FUNCTIONS(X)                                                                                        \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)         \
  X(cuDriverGetVersion) X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxSetCurrent)                             \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD32Async)                                   \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemcpy3DAsync)                                   \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx)              \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamIsCapturing)                                  \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime)                     \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphKernelNodeSetAttribute)                         \
  X(cuGraphGetNodes) X(cuGraphInstantiateWithFlags) X(cuGraphExecDestroy)                                             \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphAddChildGraphNode)                                           \
  X(cuGraphExecKernelNodeSetParams) X(cuPointerGetAttributes) X(cuEventQuery) X(cuThreadExchangeStreamCaptureMode)    \
  X(cuGraphUpload) X(cuGraphLaunch) X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col)
// clang-format on

namespace pn::cuda {

/// A CUgraphEdgeData, which headers before 12.3 lack, for an edge whose target may start before its source ends.
struct OverlappingEdge {
  uint8_t from_port = 1, to_port = 0, type = 1;
  std::array<uint8_t, 5> reserved{};
};

struct Driver {
#define PN_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  PN_DRIVER_FUNCTIONS(PN_DECLARE)
#undef PN_DECLARE
  /// cuGraphAddDependencies_v2. Null before CUDA 12.3.
  CUresult (*add_edges)(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const OverlappingEdge*,
                        size_t) = nullptr;
  std::pair<int, int> version;  // The newest CUDA that it serves.
};

/// Empty if the driver ($PACENOTE_CUDA_DRIVER, else libcuda.so.1) loaded and started, else why not and the remedy.
const std::string& driver_problem();
/// Whether this machine has a GPU that the user has not hidden, even if the driver cannot use it.
bool has_gpu();
/// True in the child of a process that had started the driver. Any call of it may then crash.
bool is_driver_inherited();
/// Throws Error if there is a problem. Tests replace single functions to force failures.
Driver& driver();

std::string describe(CUresult result);
/// Throws Error, naming what was being done.
void check(CUresult result, std::string_view action);

/// Makes a device's primary context current, and afterwards the caller's again, even if that is none: it says which GPU
/// the thread uses. Meanwhile allocating and waiting do not spoil a graph that the application is capturing.
class DeviceScope {
 public:
  explicit DeviceScope(CUcontext context);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
  bool switched_ = false;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Retained for the life of the process.
CUcontext primary_context(int device);

/// A driver object that is released in the context that made it, on whichever thread drops it last.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle, class Release>
Owned<Handle> own(Handle handle, Release release) {
  CUcontext context = nullptr;
  driver().cuCtxGetCurrent(&context);
  return {handle, [context, release](Handle dying) {
            if (is_driver_inherited()) return;
            const DeviceScope scope(context);
            release(dying);
          }};
}

// These work in the current context.
Owned<std::byte*> allocate_on_device(int64_t bytes);
Owned<CUstream> create_stream();
Owned<CUevent> create_event(unsigned flags = CU_EVENT_DEFAULT);

bool is_capturing(CUstream stream);

/// What the driver knows of an address.
struct Location {
  unsigned type = 0;  // A CUmemorytype, or 0 for memory that it does not know.
  int device = -1;

  [[nodiscard]] bool is_pageable() const { return type == 0; }
  [[nodiscard]] bool is_on(int wanted) const { return type == CU_MEMORYTYPE_DEVICE && device == wanted; }
};
Location locate(const void* pointer);

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace pn::cuda
