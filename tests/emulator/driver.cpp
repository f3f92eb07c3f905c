// The part of the CUDA driver that Pacenote uses. Work runs at once; a kernel's failure shows at the next wait.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "emulator/threads.h"

// Pacenote asks for the oldest version.
#undef cuEventElapsedTime

struct CUctx_st {};
struct CUstream_st {};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};
struct CUfunc_st {
  std::string name;
  emulator::KernelEntry entry = nullptr;
  unsigned most_shared_bytes = 48 * 1024;
};
struct CUmod_st {
  void* library;
  CUfunc_st function;
};
struct CUgraphNode_st {
  CUfunction function;
  emulator::Grid grid;
  std::vector<CUtensorMap> values;
  size_t number = 0;
  std::vector<size_t> after;
  bool starts_early = false;
};
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr size_t kPage = 4096;

struct Allocation {
  std::span<std::byte> pages;
  bool holds_activations = false;  // Only such memory is ever cleared.
};

struct Device {
  std::mutex mutex;
  std::map<CUdeviceptr, Allocation> allocations;
  std::string failure;
  bool failure_pending = false;
};
Device& device = *new Device;
thread_local CUcontext current_context = nullptr;

int capability() {
  const char* name = std::getenv("PACENOTE_EMULATED_ARCHITECTURE");
  return name != nullptr ? std::atoi(name + 3) : 90;
}

int shared_bytes_per_block() {
  const int number = capability();
  return 1024 * (number == 75 ? 64 : number == 80 || number == 87 ? 163 : number >= 90 && number < 120 ? 227 : 99);
}

CUresult succeed_if(bool valid) {
  return current_context == nullptr ? CUDA_ERROR_INVALID_CONTEXT : valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <class T>
CUresult create(T** handle) {
  *handle = new T{};
  return succeed_if(true);
}

template <class T>
CUresult destroy(T* handle) {
  delete handle;
  return CUDA_SUCCESS;
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  const std::scoped_lock lock(device.mutex);
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  return succeed_if(true);
}

CUresult report_failure() {
  const std::scoped_lock lock(device.mutex);
  return std::exchange(device.failure_pending, false) ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUgraphNode_st node_of(CUfunction function, const emulator::Grid& grid, void** arguments) {
  CUgraphNode_st node{function, grid};
  node.grid.entry = function->entry;
  for (const int* size = function->entry(nullptr); *size != 0; ++size) {
    std::memcpy(&node.values.emplace_back(), *arguments++, *size);
  }
  return node;
}

bool is_launchable(const CUgraphNode_st& node) {
  const auto [x, y, z] = node.grid.blocks;
  const auto [across, down, deep] = node.grid.cluster;
  return x > 0 && y > 0 && z > 0 && y < 65536 && z < 65536 && node.grid.threads > 0 && node.grid.threads <= 1024 &&
         node.grid.shared_bytes <= node.function->most_shared_bytes && x % across == 0 && y % down == 0 &&
         z % deep == 0 && across * down * deep <= (capability() >= 90 ? 16 : 1) &&
         (!node.starts_early || capability() >= 90);
}

void run(CUgraphNode_st node) {
  const std::scoped_lock lock(device.mutex);
  if (device.failure_pending) return;
  std::vector<void*> arguments;
  for (CUtensorMap& value : node.values) arguments.push_back(&value);
  arguments.push_back(nullptr);
  for (const auto& [address, allocation] : device.allocations) {
    if (node.starts_early && allocation.holds_activations) node.grid.unready.push_back(allocation.pages);
  }
  if (const std::string failure = run_grid(node.grid, arguments.data()); !failure.empty()) {
    device.failure = "kernel " + node.function->name + " met " + failure;
    device.failure_pending = true;
  }
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  const char* chosen = std::getenv("PACENOTE_EMULATED_CUDA");
  *version = chosen != nullptr ? std::atoi(chosen) : CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char** text) {
  *text = result == CUDA_ERROR_LAUNCH_FAILED ? device.failure.c_str() : "the emulator refused the call";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* handle, int number) {
  *handle = number;
  return number == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::strncpy(name, "Emulated GPU", size);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const char* multiprocessors = std::getenv("PACENOTE_EMULATED_MULTIPROCESSORS");
  const std::map<CUdevice_attribute, int> known{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability() / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability() % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, multiprocessors != nullptr ? std::atoi(multiprocessors) : 132},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_bytes_per_block()},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
       shared_bytes_per_block() + (capability() >= 80) * 1024}};
  if (!known.contains(attribute)) return CUDA_ERROR_NOT_SUPPORTED;
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  static CUctx_st primary;
  *context = &primary;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const size_t usable = (bytes + kPage - 1) / kPage * kPage;
  void* mapped = mmap(nullptr, usable + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED || bytes > size_t{1} << 33) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::span pages(static_cast<std::byte*>(mapped) + kPage, usable);
  mprotect(pages.data(), usable, PROT_READ | PROT_WRITE);
  std::memset(pages.data(), 0xff, usable);
  *address = (reinterpret_cast<CUdeviceptr>(pages.data()) + usable - bytes) / 256 * 256;
  const std::scoped_lock lock(device.mutex);
  device.allocations[*address] = {pages};
  return succeed_if(bytes > 0);
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::scoped_lock lock(device.mutex);
  const auto pages = device.allocations.at(address).pages;
  device.allocations.erase(address);
  return succeed_if(munmap(pages.data() - kPage, pages.size() + 2 * kPage) == 0);
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  *memory = std::malloc(bytes);
  return succeed_if(true);
}

CUresult cuMemFreeHost(void* memory) {
  std::free(memory);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* questions, void** answers, CUdeviceptr address) {
  const std::scoped_lock lock(device.mutex);
  const auto next = device.allocations.upper_bound(address);
  const bool known = next != device.allocations.begin() &&
                     reinterpret_cast<std::byte*>(address) < std::to_address(std::prev(next)->second.pages.end());
  for (unsigned i = 0; i < count; ++i) {
    const bool asks_type = questions[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    *static_cast<int*>(answers[i]) = asks_type && known ? CU_MEMORYTYPE_DEVICE : 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned word, size_t count, CUstream) {
  const std::scoped_lock lock(device.mutex);
  std::prev(device.allocations.upper_bound(address))->second.holds_activations = true;
  std::fill_n(reinterpret_cast<unsigned*>(address), count, word);
  return succeed_if(true);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return copy(to, reinterpret_cast<CUdeviceptr>(from), bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return copy(reinterpret_cast<CUdeviceptr>(to), from, bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) { return copy(to, from, bytes); }

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* runs, CUstream) {
  bool worked = runs->Depth == 1 && runs->WidthInBytes <= std::min(runs->srcPitch, runs->dstPitch);
  for (size_t run = 0; worked && run < runs->Height; ++run) {
    worked = copy(runs->dstDevice + run * runs->dstPitch, runs->srcDevice + run * runs->srcPitch, runs->WidthInBytes) ==
             CUDA_SUCCESS;
  }
  return succeed_if(worked);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const char* bytes = static_cast<const char*>(image);
  if (std::memcmp(bytes + 8, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  // The loader knows a library by its path, so each needs a new one.
  const char* folder = std::getenv("TMPDIR");
  std::string path = std::string(folder != nullptr ? folder : "/tmp") + "/emulated-kernel-XXXXXX";
  const int file = mkstemp(path.data());
  const bool written = write(file, bytes + 8, *static_cast<const uint64_t*>(image)) > 0;
  close(file);
  void* library = written ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  if (library == nullptr) return CUDA_ERROR_INVALID_IMAGE;
  *module = new CUmod_st{library};
  return succeed_if(true);
}

CUresult cuModuleUnload(CUmodule module) {
  dlclose(module->library);
  return destroy(module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void* entry = dlsym(module->library, (std::string("call_") + name).c_str());
  module->function = {name, reinterpret_cast<emulator::KernelEntry>(entry)};
  *function = &module->function;
  return entry != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) function->most_shared_bytes = value;
  return succeed_if(function->most_shared_bytes <= shared_bytes_per_block());
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  CUgraphNode_st node = node_of(function,
                                {.blocks = {config->gridDimX, config->gridDimY, config->gridDimZ},
                                 .threads = config->blockDimX,
                                 .shared_bytes = config->sharedMemBytes},
                                arguments);
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    node.starts_early |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    cuGraphKernelNodeSetAttribute(&node, attribute.id, &attribute.value);
  }
  const CUresult result = succeed_if(is_launchable(node));
  if (result == CUDA_SUCCESS) run(node);
  return result;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return create(stream); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamSynchronize(CUstream) { return report_failure(); }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }

// Only library calls are captured, and the libraries need a real GPU.
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuStreamEndCapture(CUstream, CUgraph*) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuGraphAddChildGraphNode(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraph) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuEventCreate(CUevent* event, unsigned) { return create(event); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventSynchronize(CUevent) { return report_failure(); }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream) {
  event->time = std::chrono::steady_clock::now();
  return succeed_if(true);
}
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  *milliseconds = std::chrono::duration<float, std::milli>(stop->time - start->time).count();
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return create(graph); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuGraphUpload(CUgraphExec, CUstream) { return succeed_if(true); }

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
  *node = &graph->nodes.emplace_back(node_of(launch->func,
                                             {.blocks = {launch->gridDimX, launch->gridDimY, launch->gridDimZ},
                                              .threads = launch->blockDimX,
                                              .shared_bytes = launch->sharedMemBytes},
                                             launch->kernelParams));
  (*node)->number = graph->nodes.size() - 1;
  for (const CUgraphNode earlier : std::span(after, count)) (*node)->after.push_back(earlier->number);
  return succeed_if(is_launchable(**node));
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue* value) {
  if (attribute != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return CUDA_ERROR_NOT_SUPPORTED;
  node->grid.cluster = {value->clusterDim.x, value->clusterDim.y, value->clusterDim.z};
  return succeed_if(is_launchable(*node));
}

#if CUDA_VERSION >= 12030
CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData* edge,
                                   size_t count) {
  (*to)->after.push_back((*from)->number);
  (*to)->starts_early |= edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  return succeed_if(count == 1 && is_launchable(**to));
}
#endif

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode*, size_t* count) {
  *count = graph->nodes.size();
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return succeed_if(true);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  graph->nodes.at(node->number).values = node_of(launch->func, {}, launch->kernelParams).values;
  return succeed_if(launch->func == node->function);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream) {
  std::vector<bool> done(graph->nodes.size());
  for (size_t left = done.size(); left > 0; --left) {
    const auto latest_ready = std::find_if(graph->nodes.rbegin(), graph->nodes.rend(), [&](const CUgraphNode_st& node) {
      return !done[node.number] && std::ranges::all_of(node.after, [&](size_t earlier) { return done[earlier]; });
    });
    run(*latest_ready);
    done[latest_ready->number] = true;
  }
  return succeed_if(true);
}
