#include "cpu/runtime/packing.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fork.h"
#include "cpu/runtime/pages.h"

namespace pn::cpu {
namespace {

/// Names its sources by their addresses, which mean the same contents only for as long as they live.
struct SharedPacking {
  std::string key;
  std::vector<std::weak_ptr<std::byte>> sources;
  std::weak_ptr<std::byte> packed;

  SharedPacking(const Program& program, const Frame& frame, const Packing& packing) {
    if (packing.recipe.empty()) return;
    Writer writer;
    writer(packing.recipe);
    for (const Operand& source : packing.sources) {
      const std::optional<Tensor>& constant = source ? program.buffers[source.buffer].constant : std::nullopt;
      if (!constant) continue;
      sources.emplace_back(constant->storage());
      const Format& format = source.format;
      writer(reinterpret_cast<uintptr_t>(frame.address(source)), source.view, format.type, format.scale,
             format.zero_point);
    }
    key = writer.take();
  }

  [[nodiscard]] bool expired() const {
    return packed.expired() || std::ranges::any_of(sources, [](const auto& source) { return source.expired(); });
  }
};

}  // namespace

std::vector<std::shared_ptr<std::byte>> pack_constants(const Program& program, const Frame& frame) {
  static ForkSafeMutex mutex;
  static std::unordered_map<std::string, SharedPacking> shared;

  std::vector<std::shared_ptr<std::byte>> packed(program.steps.size());
  std::vector<std::pair<int64_t, SharedPacking>> missing;  // By step: the bytes still to pack.
  missing.reserve(packed.size());
  int64_t total = 0;
  {
    const std::lock_guard lock(mutex);
    std::erase_if(shared, [](const auto& entry) { return entry.second.expired(); });
    for (size_t i = 0; i < packed.size(); ++i) {
      const Packing packing = program.steps[i]->packing();
      SharedPacking wanted(program, frame, packing);
      if (const auto found = shared.find(wanted.key); found != shared.end()) packed[i] = found->second.packed.lock();
      total += missing.emplace_back(packed[i] ? 0 : round_up(packing.bytes, 64), std::move(wanted)).first;
    }
  }
  const std::shared_ptr<std::byte> block = allocate_pages(total);
  for (int64_t i = 0, offset = 0; i < std::ssize(packed); offset += missing[i++].first) {
    auto& [bytes, entry] = missing[i];
    if (bytes == 0) continue;
    entry.packed = packed[i] = part_of_pages(block, offset, bytes);
    program.steps[i]->pack(frame, packed[i].get());
    const std::lock_guard lock(mutex);
    if (!entry.key.empty()) shared.insert_or_assign(entry.key, entry);
  }
  return packed;
}

}  // namespace pn::cpu
