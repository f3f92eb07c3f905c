#include "cpu/runtime/packing.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fork.h"
#include "base/mapped_file.h"
#include "cpu/runtime/pages.h"

namespace pn::cpu {
namespace {

/// Names its sources by their addresses, which mean the same contents only for as long as they live.
struct SharedPacking {
  std::string key;
  std::vector<std::weak_ptr<std::byte>> sources;
  std::weak_ptr<std::byte> packed;

  SharedPacking(const Program& program, const Frame& frame, const Packing& packing) {
    const auto is_decoded = [&](const Array& source) { return source && program.buffers[source.buffer].decode; };
    if (packing.recipe.empty() || std::ranges::any_of(packing.sources, is_decoded)) return;
    Writer writer;
    writer(packing.recipe);
    for (const Array& source : packing.sources) {
      const std::optional<Tensor>& constant = source ? program.buffers[source.buffer].constant : std::nullopt;
      if (!constant) continue;
      sources.emplace_back(constant->storage());
      const Format& format = source.format;
      writer(reinterpret_cast<uintptr_t>(frame.address(source)), format.type, format.scale, format.zero_point,
             source.rank());
      for (size_t axis = 0; axis < source.rank(); ++axis) writer(source.extent(axis), source.stride(axis));
    }
    key = writer.take();
  }

  [[nodiscard]] bool expired() const {
    return packed.expired() || std::ranges::any_of(sources, [](const auto& source) { return source.expired(); });
  }
};

void pack_step(const Program& program, const Step& step, Frame frame, std::byte* packed) {
  std::vector<Tensor> decoded;
  std::vector<std::byte*> addresses;
  for (const Array& source : step.packing().sources) {
    if (!source || !program.buffers[source.buffer].decode) continue;
    const Buffer& buffer = program.buffers[source.buffer];
    if (addresses.empty()) addresses.assign(frame.buffers.begin(), frame.buffers.end());
    addresses[source.buffer] = decoded.emplace_back(buffer.decode(*buffer.constant)).data();
    frame.buffers = addresses;
  }
  step.pack(frame, packed);
  // At once, so that loading never holds both forms of all the weights.
  for (const Array& source : step.packing().sources) {
    const std::optional<Tensor>& constant = source ? program.buffers[source.buffer].constant : std::nullopt;
    if (constant && constant->byte_size() >= 65536) MappedFile::release_pages_of(constant->bytes());
  }
}

}  // namespace

std::vector<std::shared_ptr<std::byte>> pack_constants(const Program& program, const Kernels& kernels, int threads) {
  static ForkSafeMutex mutex;
  static std::unordered_map<std::string, SharedPacking> shared;

  const BorrowedTeam team(threads);
  const std::vector<std::byte*> addresses = program.constant_addresses();
  std::vector<Worker> workers(threads);
  const Frame frame{kernels, *team, addresses, workers};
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
    pack_step(program, *program.steps[i], frame, packed[i].get());
    const std::lock_guard lock(mutex);
    if (!entry.key.empty()) shared.insert_or_assign(entry.key, entry);
  }
  return packed;
}

}  // namespace pn::cpu
