#include "cpu/runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "graph/types.h"

namespace pn::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;
/// Of a block that may grow. Faulting in more small pages would take longer than a call that needs so little.
constexpr int64_t kMostOnSmallPages = 64 << 10;

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

[[noreturn]] void refuse_block(int64_t bytes) {
  fail("The engine needs a block of {} MiB, which this machine cannot give. Use a smaller batch or input.",
       bytes >> 20);
}

/// `bytes` are whole pages. A large block starts on a huge page.
std::byte* map_pages(int64_t bytes) {
  const int64_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapping = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) refuse_block(bytes);
  if (slack == 0) return static_cast<std::byte*>(mapping);
  const int64_t skipped = -reinterpret_cast<intptr_t>(mapping) & (kHugePage - 1);
  std::byte* start = static_cast<std::byte*>(mapping) + skipped;
  if (skipped > 0) munmap(mapping, skipped);
  munmap(start + bytes, slack - skipped);
  return start;
}

}  // namespace

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), page_bytes());
  std::byte* start = map_pages(size);
  if (size >= kHugePage) madvise(start, size, MADV_HUGEPAGE);
  return {start, [size](std::byte* block) { munmap(block, size); }};
}

std::shared_ptr<std::byte> part_of_pages(const std::shared_ptr<std::byte>& block, int64_t offset, int64_t bytes) {
  return {block.get() + offset, [owner = block, bytes](std::byte* part) mutable {
            const int64_t page = page_bytes();
            const int64_t start = round_up(reinterpret_cast<intptr_t>(part), page);
            const int64_t end = (reinterpret_cast<intptr_t>(part) + bytes) / page * page;
            if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_DONTNEED);
            owner.reset();  // A weak pointer would keep this function, and so the block, alive.
          }};
}

GrowingPages::~GrowingPages() {
  if (data_) munmap(data_, size_);
}

void GrowingPages::reserve(int64_t bytes, bool expects_more) {
  if (bytes <= size_) return;
  const int64_t page = page_bytes();
  int64_t size = round_up(bytes, page);
  if (expects_more) {
    size =
        size <= kMostOnSmallPages ? static_cast<int64_t>(std::bit_ceil(uint64_t(2 * size))) : round_up(size, kHugePage);
  }
  std::byte* start = map_pages(size);
  // Moving a few small pages would keep a huge one from taking their place.
  const bool moves = data_ && (size_ >= kHugePage || size < kHugePage);
  if (moves && mremap(data_, size_, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
    munmap(start, size);
    refuse_block(size);
  }
  if (data_ && !moves) munmap(data_, size_);
  if (size >= kHugePage) madvise(start, size, MADV_HUGEPAGE);
  for (int64_t at = moves ? size_ : 0; expects_more && size <= kHugePage && at < size; at += page) start[at] = {};
  data_ = start;
  size_ = size;
}

}  // namespace pn::cpu
