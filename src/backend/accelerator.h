// What a pipeline around an engine needs from a back end whose memory is not the host's.
#pragma once

#include "backend/backend.h"

namespace pn {

/// A stream of its own, with host memory that the device reads and writes without the host's help.
class Transfers {
 public:
  virtual ~Transfers() = default;

  [[nodiscard]] virtual Stream stream() const = 0;
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;
  /// Ordered on stream(). Returns at once if `host` is pinned.
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;

  /// Device memory, filled with zeros. Freeing it waits for the work in flight.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  /// To, from or within the device. Pageable memory that it reads may change as soon as it returns.
  virtual void copy(void* to, Memory to_where, const void* from, Memory from_where, int64_t bytes, Stream stream) = 0;
  /// Within the device: `count` runs of `bytes`, each a pitch after the one before.
  virtual void copy_runs(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes, int64_t count,
                         Stream stream) = 0;
  virtual void wait(Stream stream) = 0;
};

struct Accelerator {
  std::string_view backend;
  std::unique_ptr<Transfers> (*open_transfers)(int device);
  /// One plan, with the inputs of `first` and the outputs of `second`, whose only input is the first output of `first`.
  /// One of the two may have open sizes; the result is then for its typical ones.
  std::shared_ptr<const Plan> (*chain)(const Plan& first, const Plan& second);
};

struct RegisterAccelerator {
  explicit RegisterAccelerator(const Accelerator& accelerator);
};

/// Null for a back end that works in host memory.
const Accelerator* find_accelerator(std::string_view backend);

}  // namespace pn
