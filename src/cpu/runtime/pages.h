// Memory for weights and activations, straight from the system, so that freeing it returns it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace pn::cpu {

/// Zeroed and aligned to a cache line; a large block is on huge pages where the system allows it.
/// Throws Error if memory runs out.
std::shared_ptr<std::byte> allocate_pages(int64_t bytes);

/// A part of such a block, which keeps it mapped, and returns its own whole pages to the system when it is freed.
std::shared_ptr<std::byte> part_of_pages(const std::shared_ptr<std::byte>& block, int64_t offset, int64_t bytes);

/// A block that only grows, and keeps the pages that it has when it does: they are not faulted in again.
class GrowingPages {
 public:
  GrowingPages() = default;
  GrowingPages(const GrowingPages&) = delete;
  GrowingPages& operator=(const GrowingPages&) = delete;
  ~GrowingPages();

  /// May move it. If `expects_more`, a small block gets spare pages at once, so that the next sizes find them ready.
  /// Throws Error if memory runs out, and then stays as it was.
  void reserve(int64_t bytes, bool expects_more);
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace pn::cpu
