// Pinned transfers, and the joining of two programs so that they replay as one graph.
#include "backend/accelerator.h"

#include <algorithm>
#include <numeric>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/host_copier.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

class CudaTransfers final : public Transfers {
 public:
  explicit CudaTransfers(int device) : context_(primary_context(device)) {
    const DeviceScope scope(context_);
    stream_ = create_stream();
  }

  [[nodiscard]] Stream stream() const override { return stream_.get(); }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    const DeviceScope scope(context_);
    void* memory = nullptr;
    check(driver().cuMemHostAlloc(&memory, bytes, 0), "pin host memory");
    return own(static_cast<std::byte*>(memory), [](std::byte* dying) { driver().cuMemFreeHost(dying); });
  }

  void upload(void* device, const void* host, int64_t bytes) override {
    const DeviceScope scope(context_);
    check(driver().cuMemcpyHtoDAsync(device_address(device), host, bytes, stream_.get()), "receive a frame");
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    const DeviceScope scope(context_);
    std::shared_ptr<std::byte> memory = allocate_on_device(round_up(bytes, 4));
    check(driver().cuMemsetD32Async(device_address(memory.get()), 0, ceil_div(bytes, 4), stream_.get()),
          "clear a buffer");
    wait(stream_.get());
    return memory;
  }

  void copy(void* to, Memory to_where, const void* from, Memory from_where, int64_t bytes, Stream stream) override {
    const DeviceScope scope(context_);
    auto* const order = static_cast<CUstream>(stream);
    auto* const target = static_cast<std::byte*>(to);
    const auto* const source = static_cast<const std::byte*>(from);
    if (from_where == Memory::Host) return copier_->upload(target, source, bytes, order);
    if (to_where == Memory::Host) return copier_->download(target, source, bytes, order);
    check(driver().cuMemcpyDtoDAsync(device_address(to), device_address(from), bytes, order), "pass a value on");
  }

  void copy_runs(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes, int64_t count,
                 Stream stream) override {
    const DeviceScope scope(context_);
    // The two-dimensional copy may refuse a pitch that the driver did not choose.
    CUDA_MEMCPY3D runs{};
    runs.srcMemoryType = runs.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    runs.srcDevice = device_address(from);
    runs.dstDevice = device_address(to);
    runs.srcPitch = from_pitch;
    runs.dstPitch = to_pitch;
    runs.WidthInBytes = bytes;
    runs.Height = runs.srcHeight = runs.dstHeight = count;
    runs.Depth = 1;
    check(driver().cuMemcpy3DAsync(&runs, static_cast<CUstream>(stream)), "move a cache");
  }

  void wait(Stream stream) override {
    const DeviceScope scope(context_);
    check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "run the engine");
  }

 private:
  CUcontext context_;
  std::shared_ptr<HostCopier> copier_ = HostCopier::of(context_);
  Owned<CUstream> stream_;
};

template <class Change>
void change_pointers(Launch& launch, const Change& change) {
  for (Argument& argument : launch.arguments) change(pointer_in(argument));
}

/// The launches that no other waits for.
std::vector<int32_t> last_launches(const Schedule& schedule) {
  std::vector<bool> awaited(schedule.launches.size());
  for (const Launch& launch : schedule.launches) {
    for (const int32_t earlier : launch.after) awaited[earlier] = true;
  }
  std::vector<int32_t> last;
  for (int32_t i = 0; i < awaited.size(); ++i) {
    if (!awaited[i]) last.push_back(i);
  }
  return last;
}

template <class Item>
int32_t append_items(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
  return static_cast<int32_t>(items.size() - more.size());
}

/// Lets `next` follow `schedule`, whose outputs, of these sizes, move into the arena. The kernels and constants of
/// `next` come after so many others.
void append_schedule(Schedule& schedule, std::span<const Size> output_bytes, const Schedule& next, int32_t kernels,
                     int32_t constants) {
  const auto reserve = [&](const Size& bytes) {
    std::vector<int32_t> all(schedule.buffers.size());
    std::iota(all.begin(), all.end(), 0);
    schedule.buffers.push_back({bytes, all});
    return static_cast<int32_t>(all.size());
  };
  const auto handed_over = static_cast<int32_t>(schedule.buffers.size());
  for (const Size& bytes : output_bytes) reserve(bytes);
  const auto into_arena = [&](Pointer& pointer) {
    pointer = {Pointer::Space::Arena, handed_over + pointer.index, pointer.offset};
  };
  for (Launch& launch : schedule.launches) {
    change_pointers(launch, [&](Pointer& pointer) {
      if (pointer.space == Pointer::Space::Output) into_arena(pointer);
    });
  }

  const std::vector<int32_t> last = last_launches(schedule);
  const int32_t arena = reserve(0) + 1;
  for (ArenaBuffer buffer : next.buffers) {
    for (int32_t& lower : buffer.below) lower += arena;
    buffer.below.push_back(arena - 1);
    schedule.buffers.push_back(std::move(buffer));
  }
  append_items(schedule.words, next.words);
  append_items(schedule.counts, next.counts);
  const int32_t launches = append_items(schedule.steps, next.steps);
  for (Launch launch : next.launches) {
    launch.kernel += kernels;
    for (int32_t& earlier : launch.after) earlier += launches;
    if (launch.after.empty()) {
      launch.after = last;
      launch.starts_early = false;  // It was written for an input that is complete when it starts.
    }
    change_pointers(launch, [&](Pointer& pointer) {
      if (pointer.space == Pointer::Space::Arena) pointer.index += arena;
      if (pointer.space == Pointer::Space::Constant) pointer.index += constants;
      if (pointer.space == Pointer::Space::Input) into_arena(pointer);
    });
    schedule.launches.push_back(std::move(launch));
  }
}

std::shared_ptr<const Plan> chain_plans(const Plan& first, const Plan& second) {
  Program joined = program_of(first);
  const Program& next = program_of(second);
  PN_CHECK((joined.symbols.empty() || next.symbols.empty()) && next.inputs.size() == 1 && !joined.outputs.empty());
  joined.schedules = {joined.typical_schedule()};
  joined.schedules[0].most_work = INT64_MAX;
  append_items(joined.symbols, next.symbols);
  append_items(joined.measured, next.measured);
  const int32_t kernels = append_items(joined.kernels, next.kernels);
  const int32_t constants = append_items(joined.constants, next.constants);
  for (const auto& [index, recipe] : next.recipes) joined.recipes.emplace_back(index + constants, recipe);
  Sizes output_bytes(joined.port_bytes.begin() + std::ssize(joined.inputs), joined.port_bytes.end());
  output_bytes[0] = greatest(output_bytes[0], next.port_bytes[0]);
  append_schedule(joined.schedules[0], output_bytes, next.typical_schedule(), kernels, constants);
  joined.outputs = next.outputs;
  joined.port_bytes.resize(joined.inputs.size());
  joined.port_bytes.insert(joined.port_bytes.end(), next.port_bytes.begin() + 1, next.port_bytes.end());
  joined.graph_replay = joined.graph_replay && next.graph_replay;
  return make_plan(std::move(joined));
}

const RegisterAccelerator kCudaAccelerator({
    .backend = "cuda",
    .open_transfers = [](int device) -> std::unique_ptr<Transfers> { return std::make_unique<CudaTransfers>(device); },
    .chain = chain_plans,
});

}  // namespace
}  // namespace pn::cuda
