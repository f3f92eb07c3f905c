#include "cuda/runtime/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "backend/installed_gpu.h"
#include "base/error.h"
#include "base/fork.h"

namespace pn::cuda {
namespace {

constexpr std::string_view kInstallDriver = "Install NVIDIA's driver 525 or later, which serves CUDA 12";

struct LoadedDriver {
  Driver functions;
  std::string problem;
  int generation = fork_generation();
  bool suggests_gpu = false;  // A driver is seldom installed without one.

  LoadedDriver() {
    const char* chosen = std::getenv("PACENOTE_CUDA_DRIVER");
    void* library = dlopen(chosen != nullptr ? chosen : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    suggests_gpu = library != nullptr || chosen != nullptr;
    if (library != nullptr) {
      bind_functions(library);
    } else if (chosen != nullptr) {
      problem = fmt::format("PACENOTE_CUDA_DRIVER names no driver ({}). Correct it or unset it", dlerror());
    } else {
      problem = fmt::format("libcuda.so.1 was not found. {}, and start a container with --gpus all", kInstallDriver);
    }
    if (problem.empty()) start();
  }

  void bind_functions(void* library) {
    const auto bind = [&]<class Function>(Function& function, const char* symbol) {
      function = reinterpret_cast<Function>(dlsym(library, symbol));
      if (!function) problem = fmt::format("the NVIDIA driver is too old (it lacks {}). {}", symbol, kInstallDriver);
    };
    // cuda.h renames most functions to their current versions, so the name is expanded before it is quoted.
#define PN_QUOTE(name) #name
#define PN_BIND(name) bind(functions.name, PN_QUOTE(name));
    PN_DRIVER_FUNCTIONS(PN_BIND)
#undef PN_BIND
#undef PN_QUOTE
    functions.add_edges = reinterpret_cast<decltype(Driver::add_edges)>(dlsym(library, "cuGraphAddDependencies_v2"));
  }

  void start() {
    const CUresult result = functions.cuInit(0);
    if (result == CUDA_SUCCESS) {
      int number = 0;
      functions.cuDriverGetVersion(&number);
      functions.version = {number / 1000, number % 1000 / 10};
      return;
    }
    const char* text = nullptr;
    functions.cuGetErrorString(result, &text);
    problem = fmt::format("the NVIDIA driver did not start ({}). See what nvidia-smi says, and reboot after an update",
                          text != nullptr ? text : "unknown error");
    suggests_gpu = result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY;
  }
};

LoadedDriver& loaded_driver() {
  static auto* const instance = new LoadedDriver;  // Outlives every static that owns a handle.
  return *instance;
}

[[noreturn]] void refuse_after_fork() {
  fail("CUDA cannot be used after a fork if the parent has used it. Fork first, or spawn new processes.");
}

}  // namespace

bool is_driver_inherited() { return loaded_driver().generation != fork_generation(); }

const std::string& driver_problem() { return loaded_driver().problem; }

bool has_gpu() { return !gpus_are_hidden() && (loaded_driver().suggests_gpu || has_nvidia_gpu()); }

Driver& driver() {
  LoadedDriver& loaded = loaded_driver();
  if (!loaded.problem.empty()) fail("Cannot use CUDA: {}. Or use the CPU back end.", loaded.problem);
  return loaded.functions;
}

std::string describe(CUresult result) {
  const char* text = nullptr;
  driver().cuGetErrorString(result, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error", static_cast<int>(result));
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_NOT_INITIALIZED && fork_generation() > 1) refuse_after_fork();
  fail("The GPU could not {}: {}.{}", action, describe(result),
       result == CUDA_ERROR_OUT_OF_MEMORY ? " Free some of its memory or use smaller shapes." : "");
}

DeviceScope::DeviceScope(CUcontext context) {
  if (is_driver_inherited()) refuse_after_fork();
  const Driver& cuda = loaded_driver().functions;
  cuda.cuCtxGetCurrent(&previous_);
  switched_ = previous_ != context;
  if (switched_) cuda.cuCtxSetCurrent(context);
  cuda.cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

DeviceScope::~DeviceScope() {
  const Driver& cuda = loaded_driver().functions;
  cuda.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  if (switched_) cuda.cuCtxSetCurrent(previous_);
}

CUcontext primary_context(int device) {
  static ForkSafeMutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::scoped_lock lock(mutex);
  CUcontext& context = contexts[device];
  if (context == nullptr) {
    CUdevice handle = 0;
    check(driver().cuDeviceGet(&handle, device), "be found");
    check(driver().cuDevicePrimaryCtxRetain(&context, handle), "start");
  }
  return context;
}

Owned<std::byte*> allocate_on_device(int64_t bytes) {
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, std::max<int64_t>(bytes, 256)), fmt::format("allocate {} bytes", bytes));
  return own(reinterpret_cast<std::byte*>(address),
             [release = driver().cuMemFree](std::byte* memory) { release(device_address(memory)); });
}

Owned<CUstream> create_stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return own(stream, driver().cuStreamDestroy);
}

Owned<CUevent> create_event(unsigned flags) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create an event");
  return own(event, driver().cuEventDestroy);
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Location locate(const void* pointer) {
  Location location;
  CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* answers[] = {&location.type, &location.device};
  check(driver().cuPointerGetAttributes(2, questions, answers, device_address(pointer)), "look up an address");
  return location;
}

}  // namespace pn::cuda
