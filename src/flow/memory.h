// The memory that blocks work in, whether it is the host's or a device's.
#pragma once

#include "backend/accelerator.h"

namespace pn::flow {

/// Where a tensor lies at present.
struct Place {
  std::byte* data = nullptr;
  size_t bytes = 0;
  Memory where = Memory::Host;
  const std::byte* on_host = nullptr;  // The same bytes, if the host has them.
};

struct Buffer {
  std::shared_ptr<std::byte> data;
  size_t capacity = 0;
};

class BlockMemory {
 public:
  /// Null for the host's.
  explicit BlockMemory(std::unique_ptr<Transfers> transfers) : transfers_(std::move(transfers)) {}

  [[nodiscard]] Memory kind() const { return transfers_ ? Memory::Device : Memory::Host; }
  [[nodiscard]] bool holds(const Binding& binding) const { return !transfers_ || binding.where == Memory::Device; }
  [[nodiscard]] Stream chosen(Stream stream) const { return stream || !transfers_ ? stream : transfers_->stream(); }
  [[nodiscard]] Place place(void* data, size_t bytes) const {
    auto* start = static_cast<std::byte*>(data);
    return {start, bytes, kind(), transfers_ ? nullptr : start};
  }

  /// Allocates only to grow, and then keeps the first `kept` bytes.
  Place reserve(Buffer& buffer, size_t bytes, size_t kept = 0, Stream stream = nullptr);
  /// Ordered on the stream. Host memory that it reads may change as soon as this returns.
  void copy(void* to, Memory where, const Place& from, Stream stream);
  /// As Transfers does.
  void copy_runs(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes, int64_t count,
                 Stream stream);
  void wait(Stream stream);

 private:
  std::unique_ptr<Transfers> transfers_;
};

}  // namespace pn::flow
