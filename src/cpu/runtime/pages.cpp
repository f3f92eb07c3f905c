#include "cpu/runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "graph/types.h"

namespace pn::cpu {

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t alignment = bytes >= kHugePage ? kHugePage : 1;
  const int64_t size = std::max<int64_t>(bytes, 1) + alignment;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    fail("The engine needs a block of {} MiB, which this machine cannot give. Use a smaller batch or input.",
         bytes >> 20);
  }
  auto* start = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<intptr_t>(mapping), alignment));
  if (bytes >= kHugePage) madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {start, [mapping, size](std::byte*) { munmap(mapping, size); }};
}

std::shared_ptr<std::byte> part_of_pages(const std::shared_ptr<std::byte>& block, int64_t offset, int64_t bytes) {
  return {block.get() + offset, [owner = block, bytes](std::byte* part) mutable {
            const int64_t page = sysconf(_SC_PAGESIZE);
            const int64_t start = round_up(reinterpret_cast<intptr_t>(part), page);
            const int64_t end = (reinterpret_cast<intptr_t>(part) + bytes) / page * page;
            if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_DONTNEED);
            owner.reset();  // A weak pointer would keep this function, and so the block, alive.
          }};
}

}  // namespace pn::cpu
