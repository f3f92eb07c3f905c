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

}  // namespace pn::cpu
