#include "base/blob_table.h"

#include <algorithm>

namespace pn {

Blob aligned_copy(std::string_view bytes) {
  constexpr std::align_val_t kAlignment{64};
  const std::shared_ptr<std::byte> data(static_cast<std::byte*>(::operator new(bytes.size() + 64, kAlignment)),
                                        [](std::byte* block) { ::operator delete(block, kAlignment); });
  std::ranges::copy(bytes, reinterpret_cast<char*>(data.get()));
  return {data, bytes.size()};
}

uint64_t BlobTable::add_weights(std::string_view name, const Blob& blob) {
  const auto [entry, is_new] = weight_places_.emplace(blob.bytes(), weights_.size());
  if (is_new) weights_.push_back({name.empty() ? fmt::format("constant {}", entry->second) : std::string(name), blob});
  return entry->second;
}

uint64_t BlobTable::add_code(const MachineCode& code) {
  const auto [entry, is_new] = code_places_.emplace(*code.bytes, code_.size());
  if (is_new) code_.push_back(code);
  return entry->second;
}

const Blob& BlobTable::weights(uint64_t place) const {
  Reader::require(place < weights_.size());
  return weights_[place].blob;
}

const MachineCode& BlobTable::code(uint64_t place) const {
  Reader::require(place < code_.size());
  return code_[place];
}

}  // namespace pn
