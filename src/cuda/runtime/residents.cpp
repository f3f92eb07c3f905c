#include "cuda/runtime/residents.h"

#include <map>
#include <mutex>

#include "base/parallel.h"
#include "cuda/runtime/device.h"

namespace pn::cuda {
namespace {

/// Beyond this many modules, those that no plan uses are unloaded.
constexpr size_t kMostModules = 4096;
constexpr int kLargestPortableCluster = 8;

struct UploadedConstant {
  std::weak_ptr<std::byte> host;
  Owned<std::byte*> copy;
};

struct DeviceCache {
  DeviceFacts facts;
  Owned<CUstream> uploads;
  std::map<std::pair<std::string, bool>, Owned<CUfunction>> functions;
  std::map<std::pair<const std::byte*, int64_t>, UploadedConstant> constants;

  void drop_unused_constants() {
    std::erase_if(constants, [](const auto& entry) { return entry.second.host.expired(); });
  }
};

struct DeviceCaches {
  std::mutex mutex;
  std::map<int, DeviceCache> by_device;
};

DeviceCaches& device_caches() {
  static auto* const caches = new DeviceCaches;  // The driver may have shut down before static destructors run.
  return *caches;
}

Owned<CUfunction> load_function(const Kernel& kernel, const DeviceFacts& facts, bool most_shared_memory) {
  const Driver& cuda = driver();
  CUmodule module = nullptr;
  if (const CUresult result = cuda.cuModuleLoadData(&module, kernel.cubin->data()); result != CUDA_SUCCESS) {
    fail(
        "The GPU could not load a kernel: {}. Its driver serves CUDA {}.{}: update it, or build with that CUDA's "
        "NVRTC.",
        describe(result), cuda.version.first, cuda.version.second);
  }
  const Owned<CUmodule> owner = own(module, cuda.cuModuleUnload);
  CUfunction function = nullptr;
  check(cuda.cuModuleGetFunction(&function, module, kernel.entry.c_str()), "find a kernel");
  const auto set = [&](CUfunction_attribute attribute, int64_t value) {
    check(cuda.cuFuncSetAttribute(function, attribute, static_cast<int>(value)), "configure a kernel");
  };
  set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, facts.shared_bytes_per_block);
  if (most_shared_memory) set(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  return {owner, function};
}

/// Whatever is missing goes into one allocation.
std::vector<Owned<std::byte*>> upload_constants(const std::vector<Tensor>& tensors, DeviceCache& cache) {
  const auto key_of = [](const Tensor& tensor) { return std::pair(tensor.data(), tensor.byte_size()); };
  const auto room_for = [](const Tensor& tensor) { return round_up(tensor.byte_size() + 1, 256); };
  cache.drop_unused_constants();
  int64_t missing_bytes = 0;
  for (const Tensor& tensor : tensors) missing_bytes += cache.constants.contains(key_of(tensor)) ? 0 : room_for(tensor);
  const Owned<std::byte*> block = missing_bytes > 0 ? allocate_on_device(missing_bytes) : nullptr;
  std::byte* next = block.get();
  std::vector<Owned<std::byte*>> copies;
  copies.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    if (!cache.constants.contains(key_of(tensor))) {
      if (tensor.count() > 0) {
        check(driver().cuMemcpyHtoDAsync(device_address(next), tensor.data(), tensor.byte_size(), cache.uploads.get()),
              "receive the weights");
      }
      cache.constants[key_of(tensor)] = {tensor.storage(), {block, next}};
      next += room_for(tensor);
    }
    copies.push_back(cache.constants[key_of(tensor)].copy);
  }
  if (block) check(driver().cuStreamSynchronize(cache.uploads.get()), "receive the weights");
  return copies;
}

/// Few packings are in host memory at a time.
void upload_recipes(const Program& program, CUstream stream, Residents& residents) {
  constexpr int64_t kLargeBytes = 8 << 20;  // Such a one is shared out among the threads.
  Shape offsets{0};
  for (const auto& [index, recipe] : program.recipes) {
    Reader::require(recipe.bytes() >= 0 && recipe.bytes() <= kMaxElements);
    offsets.push_back(offsets.back() + padded_bytes(recipe.bytes() + 1));
  }
  if (program.recipes.empty()) return;
  const Owned<std::byte*> block = allocate_on_device(offsets.back());
  const auto upload = [&](int64_t i, bool large) {
    const auto& [index, recipe] = program.recipes[i];
    if (large != (recipe.bytes() > kLargeBytes)) return;
    const Tensor packed = recipe.pack();
    const DeviceScope on_this_thread(residents.context);
    residents.constants[index] = {block, block.get() + offsets[i]};
    // The driver has taken pageable memory by the time it returns.
    check(
        driver().cuMemcpyHtoDAsync(device_address(block.get() + offsets[i]), packed.data(), packed.byte_size(), stream),
        "receive the weights");
  };
  parallel_for(std::ssize(program.recipes), [&](int64_t i) { upload(i, false); });
  for (int64_t i = 0; i < std::ssize(program.recipes); ++i) upload(i, true);
  check(driver().cuStreamSynchronize(stream), "receive the weights");
}

}  // namespace

Residents make_resident(const Program& program, int device) {
  DeviceCaches& caches = device_caches();
  const std::scoped_lock lock(caches.mutex);
  DeviceCache& cache = caches.by_device[device];
  if (cache.facts.capability == 0) cache.facts = device_facts(device);
  const bool is_portable = !program.architecture.starts_with("sm_");
  if (is_portable ? !cache.facts.runs(facts_for(program.architecture))
                  : cache.facts.architecture != program.architecture) {
    fail(
        "This engine was built for {}, and GPU {} ({}) is {}. Build it again for this GPU, or with "
        "--hardwareCompatibilityLevel=ampere+ for all from Ampere on.",
        program.architecture, device, cache.facts.name, cache.facts.architecture);
  }
  Residents residents{.device = device, .context = primary_context(device)};
  residents.has_nvidia_driver = cache.facts.has_nvidia_driver;
  const DeviceScope scope(residents.context);
  if (!cache.uploads) cache.uploads = create_stream();
  if (cache.functions.size() > kMostModules) {
    std::erase_if(cache.functions, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  const auto key_of = [&](const Kernel& kernel) { return std::pair(kernel.key, program.most_shared_memory); };
  for (const Kernel& kernel : program.kernels) residents.functions.push_back(cache.functions[key_of(kernel)]);
  const auto load = [&](int64_t index) {
    if (residents.functions[index] || program.kernels[index].call) return;
    const DeviceScope on_this_thread(residents.context);
    residents.functions[index] = load_function(program.kernels[index], cache.facts, program.most_shared_memory);
  };
  // The driver compiles PTX as it loads it.
  if (is_portable) parallel_for(std::ssize(program.kernels), load);
  for (int64_t index = 0; index < std::ssize(program.kernels); ++index) {
    load(index);
    cache.functions[key_of(program.kernels[index])] = residents.functions[index];
  }
  for (const Schedule& schedule : program.schedules) {
    for (const Launch& launch : schedule.launches) {
      if (launch.cluster[0] * launch.cluster[1] * launch.cluster[2] <= kLargestPortableCluster) continue;
      check(driver().cuFuncSetAttribute(residents.functions[launch.kernel].get(),
                                        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
            "configure a kernel");
    }
  }
  residents.constants = upload_constants(program.constants, cache);
  upload_recipes(program, cache.uploads.get(), residents);
  return residents;
}

void drop_unused_constants() {
  DeviceCaches& caches = device_caches();
  const std::scoped_lock lock(caches.mutex);
  for (auto& [device, cache] : caches.by_device) cache.drop_unused_constants();
}

}  // namespace pn::cuda
