#include "flow/memory.h"

#include <algorithm>

namespace pn::flow {

Place BlockMemory::reserve(Buffer& buffer, size_t bytes, size_t kept, Stream stream) {
  constexpr int64_t kGrain = 256;  // Kernels may read whole vectors.
  if (!buffer.data || bytes > buffer.capacity) {
    const int64_t capacity = round_up(static_cast<int64_t>(std::max(bytes + 1, buffer.capacity * 3 / 2)), kGrain);
    Buffer grown{transfers_ ? transfers_->allocate(capacity) : Tensor(DType::U8, {capacity}).storage(),
                 static_cast<size_t>(capacity)};
    copy(grown.data.get(), kind(), place(buffer.data.get(), kept), stream);
    buffer = std::move(grown);
  }
  return place(buffer.data.get(), bytes);
}

void BlockMemory::copy(void* to, Memory where, const Place& from, Stream stream) {
  if (from.bytes == 0 || to == from.data) return;
  if (!transfers_ || (where == Memory::Host && from.where == Memory::Host)) {
    std::memmove(to, from.data, from.bytes);
  } else {
    transfers_->copy(to, where, from.data, from.where, static_cast<int64_t>(from.bytes), chosen(stream));
  }
}

void BlockMemory::copy_runs(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes,
                            int64_t count, Stream stream) {
  if (bytes == 0 || count == 0) return;
  if (transfers_) return transfers_->copy_runs(to, to_pitch, from, from_pitch, bytes, count, chosen(stream));
  for (int64_t run = 0; run < count; ++run) {
    std::memcpy(static_cast<std::byte*>(to) + run * to_pitch, static_cast<const std::byte*>(from) + run * from_pitch,
                bytes);
  }
}

void BlockMemory::wait(Stream stream) {
  if (transfers_) transfers_->wait(chosen(stream));
}

}  // namespace pn::flow
