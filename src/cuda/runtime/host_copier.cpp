#include "cuda/runtime/host_copier.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace pn::cuda {
namespace {

constexpr int64_t kLeastStagedBytes = 256 << 10;
constexpr int64_t kStageBytes = 8 << 20;
constexpr int kMostStages = 8;

/// A captured copy must read the caller's own memory at each replay.
bool gains_by_staging(const std::byte* host, int64_t bytes, CUstream stream) {
  return bytes >= kLeastStagedBytes && locate(host).is_pageable() && !is_capturing(stream);
}

}  // namespace

std::shared_ptr<HostCopier> HostCopier::of(CUcontext context) {
  static std::mutex mutex;
  static std::map<CUcontext, std::weak_ptr<HostCopier>> copiers;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<HostCopier> copier = copiers[context].lock();
  if (!copier) copiers[context] = copier = std::make_shared<HostCopier>();
  return copier;
}

std::shared_ptr<HostCopier::Stage> HostCopier::take_stage() {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(stages_, CUDA_SUCCESS,
                                       [](const Stage& stage) { return driver().cuEventQuery(stage.drained.get()); });
  Stage stage;
  if (found != stages_.end()) {
    stage = std::move(*found);
    stages_.erase(found);
  } else {
    void* memory = nullptr;
    if (made_ == kMostStages) return nullptr;
    ++made_;
    if (driver().cuMemHostAlloc(&memory, kStageBytes, 0) != CUDA_SUCCESS) return nullptr;
    stage = {own(static_cast<std::byte*>(memory), driver().cuMemFreeHost), create_event(CU_EVENT_DISABLE_TIMING)};
  }
  lock.unlock();
  return {new Stage(std::move(stage)), [this](Stage* returned) {
            const std::unique_ptr<Stage> owner(returned);
            const std::scoped_lock returning(mutex_);
            stages_.push_back(*returned);
          }};
}

void HostCopier::upload(std::byte* device, const std::byte* host, int64_t bytes, CUstream stream) {
  const auto send = [&](const std::byte* from, int64_t offset, int64_t count) {
    check(driver().cuMemcpyHtoDAsync(device_address(device + offset), from, count, stream), "receive an input");
  };
  if (!gains_by_staging(host, bytes, stream)) return send(host, 0, bytes);
  for (int64_t start = 0; start < bytes; start += kStageBytes) {
    const std::shared_ptr<Stage> stage = take_stage();
    if (!stage) return send(host + start, start, bytes - start);
    std::byte* pinned = stage->pinned.get();
    copier_.run(
        std::min(kStageBytes, bytes - start), 1,
        [&](int64_t first, int64_t end) { copy_past_cache(pinned + first, host + start + first, end - first); },
        [&](int64_t first, int64_t end) { send(pinned + first, start + first, end - first); });
    check(driver().cuEventRecord(stage->drained.get(), stream), "receive an input");
  }
}

void HostCopier::download(std::byte* host, const std::byte* device, int64_t bytes, CUstream stream) {
  const auto fetch = [&](std::byte* to, int64_t offset, int64_t count) {
    check(driver().cuMemcpyDtoHAsync(to, device_address(device + offset), count, stream), "deliver an output");
  };
  const std::shared_ptr<Stage> stage = gains_by_staging(host, bytes, stream) ? take_stage() : nullptr;
  if (!stage) return fetch(host, 0, bytes);
  std::byte* pinned = stage->pinned.get();
  for (int64_t start = 0; start < bytes; start += kStageBytes) {
    const int64_t count = std::min(kStageBytes, bytes - start);
    fetch(pinned, start, count);
    check(driver().cuStreamSynchronize(stream), "run the engine");
    copier_.run(
        count, 1, [&](int64_t first, int64_t end) { std::memcpy(host + start + first, pinned + first, end - first); },
        [](int64_t /*first*/, int64_t /*end*/) {});
  }
}

}  // namespace pn::cuda
