// Copies between the host and a device. The driver passes pageable memory through a pinned buffer on one thread, at a
// fraction of the link's speed; this does the same on several.
#pragma once

#include "base/parallel_copy.h"
#include "cuda/runtime/driver.h"

namespace pn::cuda {

/// Thread-safe. Both copies are ordered on `stream`, as the driver's own are, and need its context to be current.
class HostCopier {
 public:
  /// The one that the sessions of a context share, for as long as any lives.
  static std::shared_ptr<HostCopier> of(CUcontext context);

  void upload(std::byte* device, const std::byte* host, int64_t bytes, CUstream stream);
  void download(std::byte* host, const std::byte* device, int64_t bytes, CUstream stream);

 private:
  struct Stage {
    Owned<std::byte*> pinned;
    Owned<CUevent> drained;  // The device has read all that it was sent.
  };

  /// Returns to the pool when it is dropped. Null if all are busy, since waiting would tie one stream to another.
  std::shared_ptr<Stage> take_stage();

  std::mutex mutex_;
  std::vector<Stage> stages_;  // Those that no thread holds.
  int made_ = 0;
  ParallelCopier copier_;
};

}  // namespace pn::cuda
